"""Brings numbers from devices to the host: all that have been asked for, in one wait for each device."""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..pytorch.switch import native


class _Request(NamedTuple):
    tensor: torch.Tensor  # Flat, small, and nobody else's.
    receive: Callable[[list[Any]], None]


def bytes_of(tensor: torch.Tensor) -> bytes:
    """The elements of a tensor on the host, in row-major order."""
    dense = tensor.resolve_neg().contiguous()
    return bytes((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())) if dense.numel() else b""


def is_capturing() -> bool:
    """Whether kernels go into a CUDA graph, and so do not run now."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


class Readings:
    """All methods need the tap off."""

    def __init__(self) -> None:
        self._requests: list[_Request] = []
        self._streams: set[Any] = set()  # Those on which the requests are being computed.
        self.has_devices = False

    def ask(self, tensor: torch.Tensor, receive: Callable[[list[Any]], None]) -> None:
        """Hands over the elements of a tensor that nothing else writes to: at once on the CPU, else at settle()."""
        if tensor.is_cpu:
            receive(tensor.reshape(-1).tolist())
            return
        self.has_devices = True
        if tensor.is_cuda:
            self._streams.add(torch.cuda.current_stream(tensor.device))
        self._requests.append(_Request(tensor.reshape(-1), receive))

    def ask_for_bytes(self, tensor: torch.Tensor, receive: Callable[[bytes], None]) -> None:
        """Hands over the elements that a tensor has now, in row-major order. Grad mode must be off."""
        if tensor.is_cpu:
            receive(bytes_of(tensor))
            return
        # This takes no memory on the device. It has arrived once a later copy has been waited for.
        arriving = tensor.to("cpu", non_blocking=True)
        self.ask(tensor.new_empty(1, dtype=torch.uint8), lambda _: receive(bytes_of(arriving)))

    def settle(self) -> None:
        if not self._requests or is_capturing():
            return
        requests, self._requests = self._requests, []
        streams, self._streams = self._streams, set()
        for stream in streams:
            if (current := torch.cuda.current_stream(stream.device)) != stream:
                current.wait_stream(stream)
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
            request.receive(part.tolist())
