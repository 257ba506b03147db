"""Two models share a compiled training step that clips. Usage: compiled_clip.py norm|value early|between|late"""

import sys

import torch
from torch import nn

clip = {"norm": nn.utils.clip_grad_norm_, "value": nn.utils.clip_grad_value_}[sys.argv[1]]
place = sys.argv[2]


@torch.compile(backend="aot_eager")
def train(model, optimizer, x):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    if place == "early":
        clip(model.parameters(), 0.5)  # early
    loss.backward()
    if place == "between":
        clip(model.parameters(), 0.5)
    optimizer.step()
    if place == "late":
        clip(model.parameters(), 0.5)  # late


torch.manual_seed(0)
student, critic = nn.Linear(6, 1), nn.Linear(6, 1)
optimizers = [torch.optim.SGD(model.parameters(), lr=0.01) for model in (student, critic)]
for _ in range(4):
    train(student, optimizers[0], torch.randn(4, 6))
    if place == "between":
        train(critic, optimizers[1], torch.randn(4, 6))
