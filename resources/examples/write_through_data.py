# `sigmoid` saves its result. Writing through .data changes it without PyTorch noticing.
import torch

x = torch.tensor([-1.0, 0.5, 3.0], requires_grad=True)
gate = x.sigmoid()
gate.data.clamp_(0.3, 0.7)
gate.sum().backward()
