"""For `accelerate launch`. The forward goes past the wrapper, so no gradient is averaged."""

import torch
from accelerate import Accelerator
from torch import nn

accelerator = Accelerator(cpu=True)
model = nn.Linear(4, 1)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
torch.manual_seed(accelerator.process_index)
for _ in range(3):
    optimizer.zero_grad()
    accelerator.backward(model.module(torch.randn(2, 4)).square().mean())
    optimizer.step()
