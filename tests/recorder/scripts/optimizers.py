"""Plain, foreach and fused optimizers, one with a closure, and gradients that are zeroed in place."""

import torch
from torch import nn

torch.manual_seed(0)
data = torch.randn(8, 4)
for kind in (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW):
    for options in ({}, {"foreach": True}, {"fused": True}):
        model = nn.Linear(4, 2)
        optimizer = kind(model.parameters(), lr=0.1, **options)
        for _ in range(2):
            optimizer.zero_grad(set_to_none=False)
            model(data).square().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
        print(model.weight, model.weight._version, model.weight.grad._version)

optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3)


def closure():
    optimizer.zero_grad()
    loss = model(data).square().mean()
    loss.backward()
    return loss


print(optimizer.step(closure))
