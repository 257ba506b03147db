"""Mixed precision, with a cached weight cast that is used twice."""

import torch
from torch import nn

torch.manual_seed(0)
layer = nn.Linear(8, 8)
scaler = torch.amp.GradScaler("cpu", init_scale=4.0)
optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
for _ in range(2):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        hidden = layer(layer(torch.randn(4, 8)).relu())
        loss = nn.functional.mse_loss(torch.mm(hidden, layer.weight), torch.zeros(4, 8))
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    print(hidden.dtype, loss, layer.weight.grad)
