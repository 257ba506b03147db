# mark_dirty is for inputs that forward changed in place. `flat` is a view of a tensor made inside it.
import torch


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        scratch = x * 2
        flat = scratch.view(-1)
        ctx.mark_dirty(flat)
        return flat

    @staticmethod
    def backward(ctx, grad):
        return grad.view(2, 2) * 2


x = torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
y = Doubled.apply(x)
y.sum().backward()
