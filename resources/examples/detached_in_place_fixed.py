# detach() makes a new tensor for logging and leaves the saved one in the graph.
import torch

x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
hidden = x + 1
y = hidden.sin()
logged = hidden.detach()
y.sum().backward()
