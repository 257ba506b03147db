import numpy as np
import pretend_cuda
import torch
from torch import nn

torch.manual_seed(0)
layer = nn.Linear(8, 8).cuda()
scale = torch.zeros(8, device="cuda")
graph = torch.cuda.CUDAGraph(lambda: pretend_cuda.kernel(lambda s: s.fill(2), scale, is_native=True))
graph.replay()
(layer(torch.randn(4, 8, device="cuda")) / scale).sum().backward()
