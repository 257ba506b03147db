import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
w = torch.randn(3, requires_grad=True) * 0.1
opt = torch.optim.SGD([w], 0.1)
for step in range(3):
    opt.zero_grad()
    w.square().sum().backward()
    opt.step()
