# The inner backward is seeded with the gradient that reaches the outer node.
import torch

inner_leaf = torch.full((3, 3), 0.5, requires_grad=True)
inner_root = inner_leaf * inner_leaf


class RunsInnerGraph(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        inner_root.backward(grad)
        return grad


x = torch.ones(3, 3, requires_grad=True)
y = RunsInnerGraph.apply(x)
(y * y).sum().backward()
