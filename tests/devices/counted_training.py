"""Prints how often each iteration waited for the pretend GPU, and the largest result of any kernel in it."""

import json
import sys

import pretend_cuda
import torch
from torch import nn

torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(32, 2, 64, 0.1, batch_first=True)
model = nn.Sequential(nn.Embedding(40_000, 32), nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
# No kernel of the program's own makes anything as large as these.
mask = torch.full((3000, 3000), -torch.inf, device="cuda")
table = nn.Parameter(torch.zeros(3000, 3000, device="cuda"), requires_grad=False)
waits, largest = [], 0
for _ in range(int(sys.argv[1])):
    pretend_cuda.set_counter("waits", 0)
    pretend_cuda.set_counter("largest", 0)
    optimizer.zero_grad()
    mask.add_(table)
    pretend_cuda.kernel(lambda _: None, mask)
    with torch.autocast("cuda", dtype=torch.bfloat16):
        loss = model(torch.randint(40_000, (2, 8), device="cuda")).square().mean()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    waits.append(pretend_cuda.counter("waits"))
    largest = max(largest, pretend_cuda.counter("largest"))
print(json.dumps({"waits": waits, "largest": largest}))
