"""One forward and backward pass. With `profile`, it prints the peak of what the pass allocates."""

import itertools
import sys

import torch
from torch import nn

name, mode = sys.argv[1:]
torch.manual_seed(0)
if name == "chain":
    model = nn.Sequential(*(layer for _ in range(8) for layer in (nn.Linear(128, 128), nn.Tanh())))
    x = torch.randn(256, 128)
elif name == "convolutions":
    # The profiler also counts one kernel's workspace, which depends on the CPU and is small only beside a deep model.
    model = nn.Sequential(
        *(layer for _ in range(40) for layer in (nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU()))
    )
    x = torch.randn(4, 8, 24, 24)
else:
    model = nn.Sequential(*(nn.TransformerEncoderLayer(32, 4, 128, 0.1, batch_first=True) for _ in range(4)))
    x = torch.randn(4, 32, 32)

if mode == "plain":
    model(x).sum().backward()
else:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profiler:
        model(x).sum().backward()
    changes = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes.sort(key=lambda event: event.start_ns())
    print(max(itertools.accumulate(event.nbytes() for event in changes)))
