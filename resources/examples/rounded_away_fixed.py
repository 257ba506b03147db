# `gain` is kept in float32, where small updates land.
import torch
import torch.nn.functional as F

gain = torch.ones(4, requires_grad=True)
x, target = torch.randn(8, 4), torch.randn(8, 4)
for _ in range(4):
    F.mse_loss(x * gain, target).backward()
    with torch.no_grad():
        gain -= 1e-4 * gain.grad
    gain.grad = None
