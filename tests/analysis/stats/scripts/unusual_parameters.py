"""Trains one kind of parameter, and prints the numbers that the ledger should hold."""

import json
import sys

import torch
from torch import nn

kind = sys.argv[1]
torch.manual_seed(0)
model, x = nn.Linear(4, 3), torch.randn(5, 4)
if kind == "sparse":
    model, x = nn.Embedding(20, 3, sparse=True), torch.tensor([1, 4, 4, 7])
elif kind == "complex":
    model, x = nn.Linear(4, 3, dtype=torch.cfloat), torch.randn(5, 4, dtype=torch.cfloat)
elif kind == "channels_last":
    model, x = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last), torch.randn(2, 3, 4, 4)
elif kind == "lazy":
    model = nn.LazyLinear(3)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
if kind in ("bfloat16", "float64"):
    model, x = model.to(getattr(torch, kind)), x.to(getattr(torch, kind))
elif kind == "meta":
    model, x = model.to("meta"), x.to("meta")
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
elif kind == "swapped":
    torch.__future__.set_swap_module_params_on_conversion(True)
    model, x = model.double(), x.double()

rows = []


def norm(tensor):
    return torch.linalg.vector_norm(tensor.detach().to_dense().to(torch.cdouble)).item()


def update(_=None):
    if kind != "meta":
        numbers = {"grad_norm": norm(model.weight.grad), "weight_norm": norm(model.weight)}
        rows.append({"loss": loss.item(), "parameters": {"model.weight": numbers}})
    optimizer.step()
    optimizer.zero_grad()


if kind == "hooked":
    model.weight.register_post_accumulate_grad_hook(update)
for _ in range(3):
    loss = model(x).abs().square().mean()
    loss.backward()
    if kind != "hooked":
        update()
print(json.dumps(rows))
