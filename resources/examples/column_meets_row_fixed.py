# Predictions and targets have the same shape.
import torch

x = torch.randn(4, 3)
targets = x.sum(dim=1)
w = torch.randn(3, 1, requires_grad=True)
predictions = (x @ w).squeeze(1)
errors = predictions - targets
loss = errors.pow(2).mean()
loss.backward()
