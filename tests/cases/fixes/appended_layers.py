import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
class Net(nn.Module):
  def __init__(self):
    super().__init__()
    self.layers = []
    for _ in range(2):
      layer = nn.Linear(4, 4)
      self.layers.append(layer)
    self.heads = {"a": nn.Linear(4, 4)}
    self.out = nn.Linear(4, 1)

  def forward(self, x):
    for layer in self.layers:
      x = layer(x).tanh()
    return self.out(self.heads["a"](x))


net = Net()
opt = torch.optim.SGD(net.parameters(), 0.1)
for step in range(5):
  opt.zero_grad()
  net(torch.randn(3, 4)).square().mean().backward()
  opt.step()
