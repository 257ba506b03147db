import numpy as np
import pretend_cuda
import torch
from torch import nn

torch.manual_seed(0)
layer = nn.Linear(8, 8).cuda()
optimizer = torch.optim.SGD(layer.parameters(), lr=0.01)
peak = torch.zeros(1, device="cuda")
for _ in range(8):
    optimizer.zero_grad()
    hidden = layer(torch.randn(4, 8, device="cuda")).tanh()
    pretend_cuda.kernel(lambda h, peak: peak.fill(h.max()), hidden, peak)
    (hidden / peak).square().mean().backward()
    optimizer.step()
print(peak)
