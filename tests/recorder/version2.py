"""Made version2.rgz, which must open for ever: a run that was killed, with a gap in it and a fault at iteration 280."""

import os
import signal
import time

import torch

weight = torch.nn.Parameter(torch.ones(3))
optimizer = torch.optim.SGD([weight], lr=0.0001)
for step in range(300):
    hidden = weight.exp()
    if step == 280:
        hidden.data.mul_(2)  # culprit
    optimizer.zero_grad()
    hidden.sum().backward()
    optimizer.step()
time.sleep(6)
os.kill(os.getpid(), signal.SIGKILL)
