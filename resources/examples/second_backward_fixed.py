# The first backward retains the graph of `features`, so the second can pass through it too.
import torch

w = torch.randn(4, 3, requires_grad=True)
batch = torch.randn(2, 4)
features = torch.tanh(batch @ w)

baseline = (features * 2).sum()
rewritten = (features + features).sum()
baseline.backward(retain_graph=True)
rewritten.backward()
