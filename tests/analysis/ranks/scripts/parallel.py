"""Correct training of several kinds. Usage: parallel.py ddp|join|static|fsdp1|pipeline|stages"""

import contextlib
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo", timeout=timedelta(seconds=60))
rank, kind = dist.get_rank(), sys.argv[1]
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))
if kind in ("ddp", "join"):
    model = nn.parallel.DistributedDataParallel(model)
elif kind == "static":
    model = nn.parallel.DistributedDataParallel(model, static_graph=True, gradient_as_bucket_view=True)
elif kind == "fsdp1":
    from torch.distributed.fsdp import FullyShardedDataParallel

    model = FullyShardedDataParallel(model, device_id=torch.device("cpu"))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch.manual_seed(rank)
if kind == "stages":
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    torch.use_deterministic_algorithms(True)  # The empty tensors on which a stage tries out its shapes are then NaN.
    schedule = ScheduleGPipe(PipelineStage(model, rank, 2, torch.device("cpu")), 2, loss_fn=nn.functional.mse_loss)


def train():
    optimizer.zero_grad()
    x = torch.randn(2, 4)
    if kind == "stages":
        schedule.step(x) if rank == 0 else schedule.step(target=x)
    elif kind != "pipeline":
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


with model.join() if kind == "join" else contextlib.nullcontext():
    for _ in range(3 + rank if kind == "join" else 3):
        train()
dist.destroy_process_group()
