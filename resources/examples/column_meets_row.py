# The predictions are [4, 1] and the targets [4], so each prediction is compared with every target.
import torch

x = torch.randn(4, 3)
targets = x.sum(dim=1)
w = torch.randn(3, 1, requires_grad=True)
predictions = x @ w
errors = predictions - targets
loss = errors.pow(2).mean()
loss.backward()
