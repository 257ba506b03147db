import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 4), nn.Sigmoid(), nn.Dropout(0.5, inplace=True), nn.Linear(4, 1))
opt = torch.optim.SGD(model.parameters(), 0.1)
for step in range(3):
    opt.zero_grad()
    model(torch.randn(3, 4)).sum().backward()
    opt.step()
