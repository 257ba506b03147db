"""Brings numbers from devices to the host: all that have been asked for, in one wait for each device."""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..pytorch.switch import native

_MAX_WAITING_BYTES = 32 << 20  # Of the device's memory, which the run may need.


class _Request(NamedTuple):
    tensor: torch.Tensor  # Flat, and nobody else's.
    receive: Callable[[Any], None]
    wants_bytes: bool


def bytes_of(tensor: torch.Tensor) -> bytes:
    """The memory of a contiguous tensor on the host."""
    return bytes((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())) if tensor.numel() else b""


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


class Readings:
    """All methods need the tap off."""

    def __init__(self) -> None:
        self._requests: list[_Request] = []
        self._waiting_bytes = 0
        self.has_devices = False

    def ask(self, tensor: torch.Tensor, receive: Callable[[list[Any]], None]) -> None:
        """Hands over the elements of a tensor that nothing else writes to: at once on the CPU, else at settle()."""
        if tensor.is_cpu:
            receive(tensor.reshape(-1).tolist())
        else:
            self.has_devices = True
            self._requests.append(_Request(tensor.reshape(-1), receive, False))

    def ask_for_bytes(self, tensor: torch.Tensor, receive: Callable[[bytes], None]) -> None:
        """Hands over the elements that a tensor has now, in row-major order. Grad mode must be off."""
        size = tensor.numel() * tensor.element_size()
        if tensor.is_cpu or self._waiting_bytes + size > _MAX_WAITING_BYTES:
            receive(bytes_of(tensor.cpu().resolve_neg().contiguous()))
            return
        self._waiting_bytes += size
        self._requests.append(_Request(tensor.clone(memory_format=torch.contiguous_format).view(-1), receive, True))

    def settle(self) -> None:
        if not self._requests or is_capturing():
            return
        requests, self._requests, self._waiting_bytes = self._requests, [], 0
        devices: dict[torch.device, dict[torch.dtype, list[_Request]]] = defaultdict(lambda: defaultdict(list))
        for request in requests:
            devices[request.tensor.device][request.tensor.dtype].append(request)
        with torch.no_grad(), native._DisableTorchDispatch(), native._DisableAutocast():
            for groups in devices.values():
                _transfer(groups)


def _transfer(groups: dict[torch.dtype, list[_Request]]) -> None:
    types = sorted(groups, key=lambda dtype: -dtype.itemsize)  # The widest first, so that each is aligned.
    joined = [torch.cat([request.tensor for request in groups[dtype]]).view(torch.uint8) for dtype in types]
    received = torch.cat(joined).cpu().split([len(each) for each in joined])
    for dtype, memory in zip(types, received):
        parts = memory.view(dtype).split([len(request.tensor) for request in groups[dtype]])
        for request, part in zip(groups[dtype], parts):
            request.receive(bytes_of(part) if request.wants_bytes else part.tolist())
