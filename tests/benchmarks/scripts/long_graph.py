"""One graph of as many ops as the argument says. Backward gets through all of it, and fails at the oldest node."""

import sys

import torch

weight = torch.full((4,), 1.01)
x = torch.full((4,), 0.5, requires_grad=True)
first = x.exp()
y = first + 1
for _ in range(int(sys.argv[1]) // 2):
    y = (y * weight).tanh()
if "--fixed" not in sys.argv:
    first.add_(1)
y.sum().backward()
