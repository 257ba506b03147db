"""Each compiled function compiles once, however many iterations call it."""

import torch
from torch import nn
from torch._dynamo.utils import counters

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Dropout(), nn.Linear(4, 1))
whole = torch.compile(model, backend="aot_eager", fullgraph=True)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


@torch.compile(backend="aot_eager")
def loss_of(prediction):
    squared = prediction.square()
    torch._dynamo.graph_break()
    return squared.mean()


for _ in range(12):
    loss = loss_of(whole(torch.randn(3, 4)))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    with torch.no_grad():
        print(type(loss.grad_fn).__name__, loss.item(), whole(torch.ones(3, 4)).sum().item())
print(counters["stats"]["unique_graphs"])
