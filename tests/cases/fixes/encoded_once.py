import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x, y = torch.randn(16, 4), torch.randn(16, 1)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
opt = torch.optim.SGD(model.parameters(), 0.05)
features = model[:2](x)
scaled = features * 2
for epoch in range(2):
    for batch in range(2):
        opt.zero_grad()
        loss = F.mse_loss(model[2](scaled), y)
        loss.backward()
        opt.step()
