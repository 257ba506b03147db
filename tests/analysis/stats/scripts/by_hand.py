import torch

x = torch.linspace(-1, 1, 12).reshape(6, 2)
w = torch.tensor([[0.5], [-0.25]], requires_grad=True)
b = torch.tensor([0.1], requires_grad=True)
for _ in range(5):
    loss = ((torch.tanh(x @ w + b) - x[:, :1]) ** 2).mean()
    loss.backward()
    with torch.no_grad():
        for p in (w, b):
            p -= 0.5 * p.grad
            p.grad.zero_()
