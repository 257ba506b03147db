"""The last of three ranks leaves out a broadcast, and ends while the others wait for it."""

import os

import torch
import torch.distributed as dist


def work(rank):
    dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=3)
    w = torch.ones(4, requires_grad=True)
    w.exp().sum().backward()
    dist.all_reduce(w.grad)
    if rank < 2:
        dist.broadcast(torch.ones(2), src=2)


if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=3)
