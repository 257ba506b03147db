# The state is detached after each step, so it carries its value and leaves its graph behind.
import torch

w = torch.randn(3, 3, requires_grad=True)
hidden = torch.zeros(1, 3)
for frame in torch.randn(3, 1, 3):
    hidden = torch.tanh(frame + hidden @ w)
    loss = hidden.pow(2).sum()
    loss.backward()
    hidden = hidden.detach()
