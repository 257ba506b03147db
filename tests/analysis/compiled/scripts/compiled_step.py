"""A loop whose optimizer's step is compiled. The argument names what is wrong with it."""

import sys

import torch
from torch import nn

fault = sys.argv[1]
torch.manual_seed(0)
model = nn.Linear(6, 1)
optimizer = torch.optim.AdamW(model.parameters())
step = torch.compile(optimizer.step, backend="aot_eager")
for _ in range(4):
    loss = model(torch.randn(4, 6)).square().mean()
    if fault != "missing-backward":
        loss.backward()  # stale-gradient
    if fault == "discarded-gradient":
        optimizer.zero_grad()  # discarded-gradient
    step()  # missing-backward
    if fault == "misplaced-clip":
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # misplaced-clip
    if fault != "stale-gradient":
        optimizer.zero_grad()
