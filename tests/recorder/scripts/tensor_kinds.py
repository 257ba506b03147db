"""Tensors that are not plain, and the ways of making and copying tensors that bypass the dispatcher."""

import copy
import io
import warnings

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


class Labelled(torch.Tensor):
    pass


torch.manual_seed(0)
x = torch.randn(2, 3, requires_grad=True)
print(Labelled([1.0]), x.as_subclass(Labelled).sin(), torch.Tensor([1.0, 2.0]) * 2)

model = nn.Sequential(nn.Embedding(5, 3, sparse=True), nn.Linear(3, 1))
file = io.BytesIO()
torch.save(model.state_dict(), file)
file.seek(0)
twin = copy.deepcopy(model).double()
twin.load_state_dict(torch.load(file))
with FlopCounterMode(display=False) as counter:
    twin(torch.tensor([1, 2])).sum().backward()
print(counter.get_total_flops(), twin[0].weight.grad)

with torch.device("meta"):
    ghost = nn.Linear(3, 3)
    ghost(torch.ones(2, 3)).sum().backward()
print(ghost.weight.grad)

first, second = torch.ones(2), torch.zeros(2)
torch.utils.swap_tensors(first, second)
torch.add(first, second, out=torch.empty(0))
torch.fft.rfft(x).abs().sum().backward()
torch.vmap(torch.sin)(x).sum().backward()
print(first + 1, x.grad, torch.func.grad(lambda t: t.cos().sum())(x))
print(torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(1, 3)], layout=torch.jagged).sin().values())

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    print((x * 2).grad)
print([(warning.lineno, warning.category) for warning in caught])
try:
    x @ x
except RuntimeError as error:
    print(error)
