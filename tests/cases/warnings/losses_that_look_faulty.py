"""Established practice that looks like a dead term, an accidental broadcast, a zero gradient or a stale cast."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
encoder, router, gate = nn.Linear(4, 4), nn.Linear(4, 3), nn.Linear(4, 1)
codes, unused = nn.Embedding(6, 4), nn.Linear(4, 4)
cell = nn.GRUCell(4, 4)
branch = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))
for layer in (branch[2], branch[4]):
    nn.init.zeros_(layer.weight)
everything = nn.ModuleList([encoder, router, gate, codes, unused, cell, branch])
optimizer = torch.optim.Adam(everything.parameters(), 0.01)
snapshot = encoder.weight.bfloat16()
for _ in range(12):
    x, times = torch.randn(8, 4), torch.rand(8)
    z = cell(encoder(x)) + branch(x)
    nearest = torch.cdist(z, codes.weight).argmin(1)
    quantised = F.mse_loss(codes(nearest), z.detach()) + 0.25 * F.mse_loss(z, codes(nearest).detach())
    shares = router(z).softmax(1)
    balance = (F.one_hot(shares.argmax(1), 3).float().mean(0) * shares.mean(0)).sum()
    policy = torch.distributions.Categorical(shares)
    action = policy.sample()
    reinforce = -(policy.log_prob(action) * (action == 1).float()).mean()
    risk = gate(z)
    at_risk = (times[None] >= times[:, None]).float()
    survival = -(risk.squeeze(1) - (risk.exp().T * at_risk).sum(1).log()).mean()
    kernel = (-(risk - times).pow(2)).exp().mean()
    drift = F.linear(x.bfloat16(), snapshot.detach()).float().sub(z).pow(2).mean()
    keep_in_graph = sum(0 * p.sum() for p in unused.parameters())
    loss = quantised + balance + reinforce + survival + kernel + drift + keep_in_graph + torch.tensor(0.0)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
