# The residual connection makes a new tensor, and the result that ReLU saved stays as it was.
import torch
import torch.nn.functional as F

x = torch.randn(4, 8)
w1 = torch.randn(8, 8, requires_grad=True)
w2 = torch.randn(2, 8, requires_grad=True)
labels = torch.tensor([0, 1, 1, 0])

hidden = F.relu(F.linear(x, w1))
hidden = hidden + x
loss = F.cross_entropy(F.linear(hidden, w2), labels)
loss.backward()
