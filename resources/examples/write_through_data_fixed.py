# The clamp is an op of the graph, and the result that `sigmoid` saved stays as it was.
import torch

x = torch.tensor([-1.0, 0.5, 3.0], requires_grad=True)
gate = x.sigmoid()
gate = gate.clamp(0.3, 0.7)
gate.sum().backward()
