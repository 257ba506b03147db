"""Trains, and prints the numbers that the ledger should hold. Usage: measured_run.py STEPS [WIDTH]"""

import json
import sys

import torch
from torch import nn


def main(steps, width=12):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Dropout(0.1), nn.Linear(width, 3))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
    rows = []
    for _ in range(steps):
        x = torch.randn(2, width)
        loss = nn.functional.cross_entropy(model(x), x[:, :3].argmax(1))
        optimizer.zero_grad()
        loss.backward()
        before = {f"model.{name}": (p, p.detach().double(), p.grad.double()) for name, p in model.named_parameters()}
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        numbers = {
            name: {
                "grad_norm": gradient.norm().item(),
                "weight_norm": weight.norm().item(),
                "update_ratio": ((p.detach() - weight).norm() / weight.norm()).item(),
                "zeros": (gradient == 0).double().mean().item(),
            }
            for name, (p, weight, gradient) in before.items()
        }
        rows.append({"loss": loss.item(), "rate": scheduler.get_last_lr()[0], "parameters": numbers})
        scheduler.step()
    print(json.dumps(rows))


main(*map(int, sys.argv[1:]))
