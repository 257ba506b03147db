"""Accumulation on accelerate. Usage: on_accelerate.py [correct|cleared]"""

import sys

import accelerate
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

fault = sys.argv[1]
torch.manual_seed(0)
accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=3)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
data = DataLoader(TensorDataset(torch.randn(48, 4), torch.randn(48, 1)), 4)
model, optimizer, data = accelerator.prepare(model, torch.optim.Adam(model.parameters(), 1e-2), data)
for x, y in data:
    with accelerator.accumulate(model):
        if fault == "cleared":
            model.zero_grad()  # cleared
        accelerator.backward(nn.functional.mse_loss(model(x), y))
        if accelerator.sync_gradients:
            accelerator.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
