"""Graphs built and differentiated in threads, with batches from DataLoader workers."""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
loader = DataLoader(TensorDataset(torch.randn(12, 3)), batch_size=3, num_workers=1, multiprocessing_context="fork")


def differentiate(batch):
    weight = torch.ones(3, requires_grad=True)
    for _ in range(20):
        (batch[0] * weight).tanh().sum().backward()
    return weight.grad


with ThreadPoolExecutor(3) as pool:
    print(list(pool.map(differentiate, list(loader))))
