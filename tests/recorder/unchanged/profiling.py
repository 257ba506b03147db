"""The profiler sees each op of a training loop once, and none of the recorder's."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Dropout(), nn.Linear(4, 1))
optimizer = torch.optim.Adam(model.parameters())
with torch.profiler.profile(with_flops=True) as profile:
    for _ in range(3):
        with torch.profiler.record_function("forward"):
            loss = (model(torch.randn(8, 4)) * 2 + 1).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.inference_mode():
        model(torch.tensor([1.0, 2, 3, 4])) / 3
print(sorted((row.key, row.count, row.flops) for row in profile.key_averages()))
