# `hidden` carries its graph into the next step, whose backward then reaches nodes that were freed.
import torch

w = torch.randn(3, 3, requires_grad=True)
hidden = torch.zeros(1, 3)
for frame in torch.randn(3, 1, 3):
    hidden = torch.tanh(frame + hidden @ w)
    loss = hidden.pow(2).sum()
    loss.backward()
