# Two batches should add up to one update, but the gradient is cleared before each of them.
import torch
import torch.nn.functional as F

w = torch.zeros(2, requires_grad=True)
x, target = torch.randn(6, 4, 2), torch.randn(6, 4)
for batch in range(6):
    w.grad = None
    F.mse_loss(x[batch] @ w, target[batch]).backward()
    if batch % 2 == 1:
        with torch.no_grad():
            w -= 0.1 * w.grad
