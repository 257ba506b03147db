"""Correct training of several kinds. Usage: parallel.py ddp|fsdp1|pipeline"""

import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo", timeout=timedelta(seconds=60))
rank, kind = dist.get_rank(), sys.argv[1]
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))
if kind == "ddp":
    model = nn.parallel.DistributedDataParallel(model)
elif kind == "fsdp1":
    from torch.distributed.fsdp import FullyShardedDataParallel

    model = FullyShardedDataParallel(model, device_id=torch.device("cpu"))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch.manual_seed(rank)
for _ in range(3):
    optimizer.zero_grad()
    x = torch.randn(2, 4)
    if kind != "pipeline":
        model(x).square().mean().backward()
    elif rank == 0:
        hidden = model(x)
        dist.send(hidden.detach(), 1)
        gradient = torch.empty(2, 4)
        dist.recv(gradient, 1)
        hidden.backward(gradient)
    else:
        dist.recv(x, 0)
        model(x.requires_grad_()).square().mean().backward()
        dist.send(x.grad, 0)
    optimizer.step()
dist.destroy_process_group()
