"""The source of version1.rgz, which every later Retrograde must still read."""

import torch


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


torch.manual_seed(0)
weight = torch.nn.Parameter(torch.randn(3, 3))
optimizer = torch.optim.SGD([weight], lr=0.1)
for step in range(2):
    hidden = Twice.apply(weight).sin()
    loss = hidden.cos().sum() + torch.linalg.matrix_exp(weight).mean()
    if step == 1:
        hidden.add_(1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
