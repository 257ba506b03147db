import numpy as np
import pretend_cuda
import torch
from torch import nn

torch.manual_seed(0)


class Shift(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        pretend_cuda.kernel(lambda x: np.add(x, 10, out=x), x, is_native=True)
        return x

    @staticmethod
    def backward(ctx, grad):
        return grad


w = torch.randn(6, device="cuda", requires_grad=True)
Shift.apply(w - 5).sqrt().sum().backward()
print(w.grad)
