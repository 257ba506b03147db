"""Norms and samples of many tensors at once. Results stay on the device, and no temporary grows with a tensor."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..state.values import local_part

Key = TypeVar("Key")

_SAMPLE = 2048  # A tensor of up to twice as many elements is taken whole.
_CHUNK = 1 << 20
_HALVES = (torch.float16, torch.bfloat16)
_MEASURABLE = (*_HALVES, torch.float32, torch.float64)
_PLAIN_DISPATCH = Tensor.__torch_dispatch__


def elements(tensor: Tensor) -> Tensor | None:
    """The numbers that this process holds of a tensor, in one dimension. None if they cannot be read."""
    if type(tensor).__torch_dispatch__ is not _PLAIN_DISPATCH:
        shard = local_part(tensor)
        return None if shard is tensor else elements(shard)
    if tensor.is_meta or tensor.is_nested or tensor.is_mkldnn:
        return None
    if tensor.layout is not torch.strided:
        return elements((tensor.coalesce() if tensor.is_sparse else tensor).values())
    if tensor.is_complex():
        return elements(torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor))
    # Sharded training frees the memory under a parameter while it is not in use.
    if tensor.dtype not in _MEASURABLE or (tensor.numel() and not tensor.untyped_storage().nbytes()):
        return None
    if not tensor.is_contiguous():
        tensor = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
    return tensor.reshape(-1)


def batches(pairs: Iterable[tuple[Key, Tensor | None]]) -> list[tuple[list[Key], list[Tensor]]]:
    """Groups tensors so that one kernel can take each group. Leaves out None, and tensors with no elements."""
    groups: dict[object, tuple[list[Key], list[Tensor]]] = {}
    for key, tensor in pairs:
        if tensor is not None and tensor.numel():
            keys, tensors = groups.setdefault((tensor.device, tensor.dtype), ([], []))
            keys.append(key)
            tensors.append(tensor)
    return list(groups.values())


def norms(tensors: list[Tensor]) -> Tensor:
    if tensors[0].dtype not in _HALVES:
        return torch.stack(torch._foreach_norm(tensors))
    if not tensors[0].is_cpu:
        return torch.stack(torch._foreach_norm(tensors, 2, dtype=torch.float32))
    # On the CPU a wider type means a converted copy.
    pieces = [torch._foreach_norm(tensor.split(_CHUNK), 2, dtype=torch.float32) for tensor in tensors]
    return torch.stack([each[0] if len(each) == 1 else torch.stack(each).norm() for each in pieces])


@functools.lru_cache(maxsize=4096)
def _stride_for(count: int) -> int:
    """It shares no factor with the count, so a sample does not keep to a few columns."""
    stride = max(count // _SAMPLE, 1)
    while math.gcd(stride, count) != 1:
        stride += 1
    return stride


def sample(tensors: list[Tensor]) -> tuple[Tensor, list[int]]:
    """A copy of evenly spaced elements of each, end to end, and how many each gave."""
    parts = [tensor[:: _stride_for(count)] if (count := tensor.numel()) > 2 * _SAMPLE else tensor for tensor in tensors]
    joined = torch.cat(parts)
    return joined.float() if joined.dtype in _HALVES else joined, [part.numel() for part in parts]


def part_norms(joined: Tensor, sizes: list[int]) -> Tensor:
    return torch.stack(torch._foreach_norm(joined.split(sizes)))


def part_counts(flags: Tensor, sizes: list[int], dtype: torch.dtype) -> Tensor:
    return torch.stack(torch._foreach_norm(flags.to(dtype).split(sizes), 1))


def examine(tensors: list[Tensor]) -> list[tuple[float, int]]:
    """For tensors whose norm is not finite, which an overflow in the sum can cause too: the true norm of each, and
    how many of its elements are not finite. It waits for the device."""
    wide = torch.float32 if tensors[0].is_mps else torch.float64
    results = []
    for tensor in tensors:
        chunks = tensor.split(_CHUNK)
        norm = torch.stack([torch.linalg.vector_norm(chunk, dtype=wide) for chunk in chunks]).norm()
        finite = torch.stack([chunk.isfinite().sum() for chunk in chunks]).sum()
        results += [norm, (tensor.numel() - finite).to(wide)]
    numbers: list[Any] = torch.stack(results).tolist()
    return [(norm if count else min(norm, 1e308), int(count)) for norm, count in zip(numbers[::2], numbers[1::2])]
