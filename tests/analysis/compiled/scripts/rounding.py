"""Correct regions that are given nothing but rounding error. Usage: rounding.py step|input|tangent"""

import sys

import torch
from torch import nn

torch.manual_seed(0)
a, b = torch.randn(64, 64, requires_grad=True), torch.randn(64, 64)
if sys.argv[1] == "step":
    # The gradient of a bias before a batch norm cancels, and Adam makes a whole step of what is left.
    model = nn.Sequential(nn.Linear(64, 12), nn.BatchNorm1d(12), nn.Tanh())
    optimizer = torch.optim.AdamW(model.parameters())
    model(b).sum().backward()
    torch.compile(optimizer.step, backend="aot_eager")()
elif sys.argv[1] == "input":
    torch.compile(lambda rest: rest / rest.norm(), backend="aot_eager")((a @ b) @ b - a @ (b @ b)).sum().backward()
else:
    y = torch.compile(lambda x: x.tanh(), backend="aot_eager")(a)
    ((y @ b) @ b - y.detach() @ (b @ b)).square().sum().backward()
