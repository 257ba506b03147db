# With `create_graph=True` the slope has a graph, and the penalty trains `w`.
import torch

x = torch.randn(4, 3, requires_grad=True)
w = torch.randn(3, requires_grad=True)
score = (x @ w).tanh().sum()
(slope,) = torch.autograd.grad(score, x, create_graph=True)
loss = score + 10 * slope.pow(2).mean()
loss.backward()
