"""Tracing, and the exporter that is built on it, meet Python numbers that stand for tensors."""

import importlib.util
import io
import warnings

import torch
from torch import nn

warnings.simplefilter("ignore")
torch.manual_seed(0)


class Scaled(nn.Linear):
    def forward(self, x):
        return (super().forward(x) * 0.5 + 2 * 0.5 - x / 3).clamp(min=-1) + x.size(0) * 0.5


model, x = Scaled(3, 3), torch.randn(2, 3)
traced = torch.jit.trace(model, x)
halve = torch.jit.trace(lambda value: value * 0.5, x)
print(traced.code, halve.code)
for _ in range(4):
    halve(traced(x)).sum().backward()
print(model.weight.grad, torch.jit.freeze(traced.eval())(x))
if importlib.util.find_spec("onnx"):
    exported = io.BytesIO()
    torch.onnx.export(model, (x,), exported, dynamo=False)
    print(len(exported.getvalue()))
