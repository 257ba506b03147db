# Near 1, bfloat16 numbers lie 0.008 apart, so a smaller update leaves `gain` as it was.
import torch
import torch.nn.functional as F

gain = torch.ones(4, dtype=torch.bfloat16, requires_grad=True)
x, target = torch.randn(8, 4), torch.randn(8, 4)
for _ in range(4):
    F.mse_loss(x * gain, target).backward()
    with torch.no_grad():
        gain -= 1e-4 * gain.grad
    gain.grad = None
