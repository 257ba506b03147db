"""Each pass makes leaves and an optimizer of its own, and keeps one of the leaves. Usage: renewed.py STEPS"""

import sys

import torch
from torch import nn

kept = []
for _ in range(int(sys.argv[1])):
    layer = nn.Linear(2, 1)
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    kept.append(torch.randn(2, requires_grad=True))
    layer(kept[-1]).sum().backward()
    optimizer.step()
