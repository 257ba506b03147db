# `sin` saves `hidden`. Detaching it in place for logging takes it out of the graph that still needs it.
import torch

x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
hidden = x + 1
y = hidden.sin()
logged = hidden.detach_()
y.sum().backward()
