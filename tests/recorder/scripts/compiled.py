"""A compiled region with a graph break, which saves a weight that is stepped too early."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))


@torch.compile(backend="aot_eager")
def loss_of(batch):
    hidden = model(batch)
    torch._dynamo.graph_break()
    return hidden.square().mean()


data = torch.randn(3, 4, requires_grad=True)
loss = loss_of(data)
loss.backward()
print(loss, data.grad)
with torch.no_grad():
    print(loss_of(data))
loss = loss_of(data)
with torch.no_grad():
    model[2].weight.mul_(0.9)  # culprit
loss.backward()
