import torch
from torch import nn

torch.manual_seed(0)
rnn = nn.LSTM(4, 4).cuda().eval()
x = torch.randn(3, 2, 4, device="cuda", requires_grad=True)
hidden, _ = rnn(x)
hidden.sum().backward()
