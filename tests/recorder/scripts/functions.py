"""Custom Functions in both styles, with decorators, inheritance and a double backward."""

import torch
from torch.autograd.function import once_differentiable


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(x, scale=2.0):
        return scale * x**3

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])
        ctx.scale = inputs[1]

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return 3 * ctx.scale * x * x * grad, None


class ThroughNumpy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.set_materialize_grads(False)
        return torch.from_numpy(x.detach().numpy() * 2), x, "label"

    @staticmethod
    @once_differentiable
    def backward(ctx, grad, unused, _label):
        assert unused is None
        return grad * 2


class Inherited(ThroughNumpy):
    pass


x = torch.linspace(-1, 1, 4, requires_grad=True)
(slope,) = torch.autograd.grad(Cube.apply(x).sum(), x, create_graph=True)
(slope.square().sum() + ThroughNumpy.apply(x)[0].sum() + Inherited.apply(x)[0].sum()).backward()
print(slope, x.grad)
