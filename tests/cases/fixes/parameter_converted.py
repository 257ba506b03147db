import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(4, 4).double()
        self.bias = nn.Parameter(torch.zeros(4)).to(torch.float64)

    def forward(self, x):
        return self.body(x) + self.bias


net = Net()
opt = torch.optim.SGD(net.parameters(), 0.1)
for step in range(5):
    opt.zero_grad()
    net(torch.randn(3, 4).double()).square().mean().backward()
    opt.step()
