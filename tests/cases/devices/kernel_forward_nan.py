import numpy as np
import pretend_cuda
import torch
from torch import nn

torch.manual_seed(0)
np.seterr(all="ignore")
layer = nn.Linear(8, 8).cuda()
weights = torch.zeros(4, 8, device="cuda")
pretend_cuda.kernel(lambda w: np.divide(w, w, out=w), weights)
(layer(torch.randn(4, 8, device="cuda")) * weights).sum().backward()
