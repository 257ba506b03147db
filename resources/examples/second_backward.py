# Two versions of a loss are compared. They share `features`, whose graph the first backward frees.
import torch

w = torch.randn(4, 3, requires_grad=True)
batch = torch.randn(2, 4)
features = torch.tanh(batch @ w)

baseline = (features * 2).sum()
rewritten = (features + features).sum()
baseline.backward()
rewritten.backward()
