import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x, y = torch.randn(16, 4), torch.randn(16, 1)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
opt = torch.optim.SGD(model.parameters(), 0.05)
schedule = torch.optim.lr_scheduler.StepLR(opt, 2)
model[2] = nn.Linear(8, 1)
for step in range(6):
    opt.zero_grad()
    F.mse_loss(model(x), y).backward()
    opt.step()
    schedule.step()
