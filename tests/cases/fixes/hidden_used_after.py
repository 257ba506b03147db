import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.out = nn.GRUCell(3, 4), nn.Linear(4, 1)
        self.h = None

    def forward(self, x):
        self.h = self.cell(x, self.h)
        return self.out(self.h)


net = Net()
opt = torch.optim.SGD(net.parameters(), 0.1)
for step in range(3):
    opt.zero_grad()
    net(torch.randn(2, 3)).square().mean().backward()
    opt.step()
