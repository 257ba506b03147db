# The gradient goes straight through the rounding.
import torch

x = torch.randn(8, 3)
targets = x @ torch.tensor([2.0, -1.0, 3.0])
w = torch.zeros(3, requires_grad=True)
for step in range(4):
    whole = w + (w.round() - w).detach()
    loss = (x @ whole - targets).pow(2).mean()
    loss.backward()
    with torch.no_grad():
        w -= 0.1 * w.grad
    w.grad = None
