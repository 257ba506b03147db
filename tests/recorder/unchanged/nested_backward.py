"""Backward calls nested 600 deep, which PyTorch spreads over threads to stay within Python's limit."""

import torch


class Nested(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, depth):
        ctx.depth = depth
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        if ctx.depth:
            with torch.enable_grad():
                Nested.apply(torch.ones(1, requires_grad=True), ctx.depth - 1).sum().backward()
        return gradient, None


x = torch.ones(1, requires_grad=True)
Nested.apply(x, 600).sum().backward()
print(x.grad)
