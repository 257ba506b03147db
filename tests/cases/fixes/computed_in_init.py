import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_scale = nn.Parameter(torch.zeros(3))
        self.scale = self.log_scale.exp()

    def forward(self, x):
        return x * self.scale


net = Net()
opt = torch.optim.SGD(net.parameters(), 0.1)
for step in range(3):
    opt.zero_grad()
    net(torch.randn(3)).square().sum().backward()
    opt.step()
