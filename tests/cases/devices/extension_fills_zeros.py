import numpy as np
import pretend_cuda
import torch
from torch import nn

torch.manual_seed(0)


class Reciprocal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = torch.zeros_like(x)
        ctx.save_for_backward(y)
        pretend_cuda.kernel(lambda x, y: np.divide(1, x, out=y), x, y, is_native=True)
        return y

    @staticmethod
    def backward(ctx, grad):
        (y,) = ctx.saved_tensors
        out = torch.empty_like(y)
        pretend_cuda.kernel(lambda g, y, out: np.multiply(g, y * y, out=out), grad.contiguous(), y, out, is_native=True)
        return out.neg_()


w = nn.Parameter(torch.rand(6, device="cuda") + 1)
optimizer = torch.optim.SGD([w], lr=0.01)
for _ in range(8):
    optimizer.zero_grad()
    Reciprocal.apply(w).log().sum().backward()
    optimizer.step()
print(w)
