import numpy as np
import pretend_cuda
import torch
from torch import nn

torch.manual_seed(0)
w = torch.randn(100, 64, device="cuda", requires_grad=True)
hidden = w.sigmoid()
loss = hidden.sum()
pretend_cuda.kernel(lambda h: np.negative(h, out=h), hidden)
loss.backward()
