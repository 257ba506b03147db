"""In its third iteration, the last rank enters a collective that no other does."""

from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo", timeout=timedelta(seconds=120))
model = nn.parallel.DistributedDataParallel(nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(6):
    optimizer.zero_grad()
    loss = model(torch.randn(2, 4)).square().mean()
    loss.backward()
    optimizer.step()
    if dist.get_rank() == dist.get_world_size() - 1 and step == 2:
        print("hanging", flush=True)
        dist.all_gather([torch.zeros(()) for _ in range(dist.get_world_size())], loss.detach())  # culprit
