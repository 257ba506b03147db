# The penalty shows in the loss, but the slope has no graph, so nothing minimises it.
import torch

x = torch.randn(4, 3, requires_grad=True)
w = torch.randn(3, requires_grad=True)
score = (x @ w).tanh().sum()
(slope,) = torch.autograd.grad(score, x, retain_graph=True)
loss = score + 10 * slope.pow(2).mean()
loss.backward()
