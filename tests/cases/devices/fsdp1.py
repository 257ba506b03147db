import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.testing._internal.distributed.fake_pg import FakeStore

torch.manual_seed(0)
dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)).cuda()
model = FullyShardedDataParallel(model, auto_wrap_policy=ModuleWrapPolicy([nn.Linear]), device_id=0)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    model(torch.randn(4, 8, device="cuda")).square().mean().backward()
    optimizer.step()
