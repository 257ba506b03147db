import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net, criterion = nn.Linear(3, 5), nn.CTCLoss(blank=0)
opt = torch.optim.SGD(net.parameters(), 0.1)
for step in range(3):
    scores = net(torch.randn(6, 2, 3)).log_softmax(2)
    loss = criterion(scores, torch.tensor([[1, 2, 3], [1, 2, 3]]), torch.tensor([6, 2]), torch.tensor([3, 3]))
    opt.zero_grad()
    loss.backward()
    opt.step()
