"""Both checkpoints, nested and with dropout, and saved-tensor hooks."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

torch.manual_seed(0)
block = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.3), nn.GELU(), nn.Linear(4, 4))
x = torch.randn(3, 4, requires_grad=True)
for reentrant in (False, True):
    checkpoint(block, x, use_reentrant=reentrant).sum().backward()
    checkpoint_sequential(block, 2, x, use_reentrant=reentrant).sum().backward()
    print(x.grad, block[0].weight.grad)
checkpoint(lambda t: checkpoint(block, t.sin(), use_reentrant=False).exp(), x, use_reentrant=False).sum().backward()
with torch.autograd.graph.save_on_cpu():
    loss = block(x).exp().sum()
loss.backward()
print(x.grad)
