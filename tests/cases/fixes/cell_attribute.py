import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.out = nn.GRUCell(3, 4), nn.Linear(4, 1)
        self.h = torch.zeros(2, 4)

    def forward(self, x):
        self.h = self.cell(x, self.h)
        return self.out(self.h)


net = Net()
opt = torch.optim.SGD(net.parameters(), 0.1)
for step in range(3):
    loss = 0
    for t in range(4):
        loss = loss + net(torch.randn(2, 3)).square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
