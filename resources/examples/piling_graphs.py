# `total` is only for logging, but it is a tensor with a grad_fn, and holds the graph of every step.
import torch
import torch.nn.functional as F

w = torch.zeros(2, requires_grad=True)
x, target = torch.randn(8, 2), torch.randn(8)
total = 0.0
for _ in range(6):
    loss = F.mse_loss(x @ w, target)
    loss.backward()
    with torch.no_grad():
        w -= 0.1 * w.grad
    w.grad = None
    total += loss
