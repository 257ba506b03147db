# `w.grad` is cleared after each update.
import torch
import torch.nn.functional as F

w = torch.zeros(2, requires_grad=True)
x, target = torch.randn(8, 2), torch.randn(8)
for _ in range(4):
    F.mse_loss(x @ w, target).backward()
    with torch.no_grad():
        w -= 0.1 * w.grad
    w.grad = None
