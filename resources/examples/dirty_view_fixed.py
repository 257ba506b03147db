# Forward changes none of its inputs, so it has nothing to mark as dirty.
import torch


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        scratch = x * 2
        flat = scratch.view(-1)
        return flat

    @staticmethod
    def backward(ctx, grad):
        return grad.view(2, 2) * 2


x = torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
y = Doubled.apply(x)
y.sum().backward()
