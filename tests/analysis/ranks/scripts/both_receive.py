"""Each rank waits for the other's message before it sends its own."""

from datetime import timedelta

import torch
import torch.distributed as dist

dist.init_process_group("gloo", timeout=timedelta(seconds=60))
pair = dist.new_group(timeout=timedelta(seconds=5))
peer = 1 - dist.get_rank()
dist.recv(torch.empty(3), peer, pair)  # culprit
dist.send(torch.ones(3), peer, pair)
