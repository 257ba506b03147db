import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Shard, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
mesh = init_device_mesh("cuda", (2,))
w = torch.nn.Parameter(DTensor.from_local(torch.zeros(4, 2, device="cuda"), mesh, [Shard(0)]))
distance = (w * w).sqrt()
distance.to_local().sum().backward()
print(w.grad.to_local())
