"""For each path on standard input, forks a process that trains and records there until it is killed.

It writes as fast as it can, so that a kill is likely to land in the middle of an update.
"""

import itertools
import os
import sys

import retrograde
import torch
from retrograde.encoding import stream

stream._FIRST_PAUSE = stream._USUAL_PAUSE = stream._LONGEST_PAUSE = 0.001
torch.optim.SGD([torch.ones(1)])


def train(path):
    with retrograde.record(path):
        model = torch.nn.Linear(200, 200)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        for step in itertools.count():
            optimizer.zero_grad()
            model(torch.randn(1 + step % 5, 200)).square().mean().backward()
            optimizer.step()


for line in sys.stdin:
    child = os.fork()
    if child == 0:
        train(line.strip())
    print(child, flush=True)
    os.waitpid(child, 0)
    print("ended", flush=True)
