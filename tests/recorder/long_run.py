"""Trains for the given number of steps, and in the last one overwrites a saved tensor."""

import resource
import sys

import torch

torch.manual_seed(0)
steps = int(sys.argv[1])
weight = torch.nn.Parameter(torch.randn(4, 4))
optimizer = torch.optim.SGD([weight], lr=0.01, momentum=0.5)
data = torch.randn(64, 4)
for step in range(1, steps + 1):
    loss = (data[step % 60 : step % 60 + 4] @ weight @ weight).tanh().mean()
    if step == steps:
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        optimizer.step()  # culprit
    optimizer.zero_grad(set_to_none=False)
    loss.backward()
    optimizer.step()
