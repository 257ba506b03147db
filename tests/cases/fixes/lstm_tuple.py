import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
lstm, head = nn.LSTM(3, 4), nn.Linear(4, 1)
opt = torch.optim.SGD([*lstm.parameters(), *head.parameters()], 0.1)
state = None
for step in range(3):
    out, state = lstm(torch.randn(5, 2, 3), state)
    opt.zero_grad()
    head(out).square().mean().backward()
    opt.step()
