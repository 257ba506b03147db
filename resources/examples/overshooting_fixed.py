# The learning rate is low enough for the loss to settle.
import torch
import torch.nn.functional as F

a = torch.tensor(1.5, requires_grad=True)
b = torch.tensor(2.0, requires_grad=True)
for _ in range(6):
    F.mse_loss(a * b, torch.tensor(1.0)).backward()
    with torch.no_grad():
        for w in (a, b):
            w -= 0.05 * w.grad
            w.grad = None
