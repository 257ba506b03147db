"""Ops that the engine lacks. One of them saves a tensor that is then overwritten."""

import torch


@torch.library.custom_op("example::scaled", mutates_args=())
def scaled(x: torch.Tensor, factor: torch.Tensor) -> torch.Tensor:
    return x * factor


scaled.register_autograd(
    lambda ctx, grad: (grad * ctx.factor, None),
    setup_context=lambda ctx, inputs, output: setattr(ctx, "factor", inputs[1]),
)

torch.manual_seed(0)
weight = torch.randn(3, 3, requires_grad=True)
(torch.linalg.matrix_exp(weight * 0.5).sum() + scaled(weight, torch.tensor(3.0)).sum()).backward()
print(weight.grad)
matrix = weight + torch.eye(3)
loss = torch.linalg.matrix_exp(matrix).sum()
matrix.mul_(2)  # culprit
loss.backward()
