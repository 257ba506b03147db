# Every label is ignored, so the mean is 0 / 0. The gradients are zeros, and only the loss is NaN.
import torch
import torch.nn.functional as F

logits = torch.randn(4, 3, requires_grad=True)
labels = torch.full((4,), -100)
loss = F.cross_entropy(logits, labels)
loss.backward()
