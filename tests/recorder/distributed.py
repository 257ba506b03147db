"""Two forwards before one backward: DistributedDataParallel's second broadcast overwrites a saved buffer.

PyTorch 2.6 raises for it. Later versions hide the write from autograd, and the gradient is silently wrong.
"""

import torch
import torch.distributed as dist
from torch import nn


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)
        self.register_buffer("scale", torch.full((3,), 2.0))

    def forward(self, x):
        self.scale = x.std(dim=0)  # Each rank's own, until the next broadcast.
        return self.linear(x) * self.scale


dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
model = nn.parallel.DistributedDataParallel(Scaled())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(2):
    optimizer.zero_grad(set_to_none=False)
    model(torch.randn(4, 3)).square().sum().backward()
    optimizer.step()
first = model(torch.randn(4, 3))
second = model(torch.randn(4, 3))  # culprit
try:
    (first + second).sum().backward()
finally:
    dist.barrier()
    dist.destroy_process_group()
