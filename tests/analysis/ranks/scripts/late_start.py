"""The weights are set after the wrapper has made them equal. Usage: late_start.py resume|initialise"""

import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo", timeout=timedelta(seconds=60))
torch.manual_seed(dist.get_rank())
model = nn.parallel.DistributedDataParallel(nn.Linear(4, 1))
nn.init.zeros_(model.module.bias)
if sys.argv[1] == "initialise":
    model.module.weight.data.normal_()  # initialise
if sys.argv[1] == "resume" and dist.get_rank() == 0:
    model.module.load_state_dict({"weight": torch.ones(1, 4), "bias": torch.ones(1)})  # resume
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    model(torch.randn(2, 4)).square().mean().backward()
    optimizer.step()
dist.destroy_process_group()
