import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
q = nn.Linear(4, 4)
opt = torch.optim.SGD(q.parameters(), 0.1)
padding = torch.tensor([[False, False, True], [True, True, True]])
for step in range(3):
    x = torch.randn(2, 3, 4)
    bias = torch.zeros(2, 1, 3).masked_fill(padding[:, None], -float("inf"))
    weights = (q(x) @ x.mT + bias).softmax(-1)
    loss = (weights @ x)[0].square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
