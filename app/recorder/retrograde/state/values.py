"""Copies of tensor values, within a budget, and the cheap flag that stands in for them."""

from __future__ import annotations

import cmath
import ctypes

import torch

from ..output.archive import StoredTensor
from ..pytorch.switch import native

_SAFETENSORS_NAMES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}
# Sums of half-precision values overflow too easily to say anything about the values.
_SUM_TYPES = {
    **dict.fromkeys((torch.float64, torch.float32, torch.complex128, torch.complex64)),
    **dict.fromkeys((torch.float16, torch.bfloat16), torch.float32),
}
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def is_storable(dtype: torch.dtype) -> bool:
    return dtype in _SAFETENSORS_NAMES


def is_readable(tensor: torch.Tensor) -> bool:
    """Whether the tensor has plain memory that can be read now without the run noticing."""
    if type(tensor) not in _PLAIN_TYPES and type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return False
    if tensor.layout is not torch.strided or tensor.is_nested:
        return False
    return tensor.is_cpu or (tensor.is_cuda and not torch.cuda.is_current_stream_capturing()) or tensor.is_mps


def is_non_finite(tensor: torch.Tensor) -> bool:
    """Whether the tensor holds a NaN or an infinity. The tap must be off."""
    dtype = tensor.dtype
    if dtype not in _SUM_TYPES or not is_readable(tensor) or native._len_torch_dispatch_stack():
        return False
    grad_mode = native.is_grad_enabled()
    native._set_grad_enabled(False)
    try:
        wider = _SUM_TYPES[dtype]
        total = tensor.sum() if wider is None else tensor.sum(dtype=wider)
        return not cmath.isfinite(total.item()) and not tensor.isfinite().all().item()
    finally:
        native._set_grad_enabled(grad_mode)


class Budget:
    def __init__(self, total: int) -> None:
        self.total = total
        self.left = total
        self.exceeded = False

    def copy(self, tensor: torch.Tensor, previous: Snapshot | None = None) -> Snapshot | None:
        """The tensor's values, which are `previous` if those are still right. The tap must be off."""
        if not self.total or not is_storable(tensor.dtype) or not is_readable(tensor):
            return None
        size = tensor.numel() * tensor.element_size()
        if size > self.left:
            self.exceeded = True
            return None
        with torch.no_grad(), native._DisableTorchDispatch():
            dense = tensor.cpu().resolve_neg().contiguous()
        if size and not dense.data_ptr():
            return None  # Sharded training frees the storage of parameters between uses.
        data = bytes((ctypes.c_char * size).from_address(dense.data_ptr())) if size else b""
        stored = StoredTensor(_SAFETENSORS_NAMES[tensor.dtype], tuple(tensor.size()), data)
        return previous if previous is not None and previous.stored == stored else Snapshot(self, stored)


class Snapshot:
    """Counts against the budget for as long as anything refers to it."""

    __slots__ = ("__weakref__", "_budget", "stored")

    def __init__(self, budget: Budget, stored: StoredTensor) -> None:
        self._budget = budget
        self.stored = stored
        budget.left -= len(stored.data)

    def __del__(self) -> None:
        self._budget.left += len(self.stored.data)


class Values:
    """An event's hold on a snapshot, which its step gives up when newer steps need the room."""

    __slots__ = ("snapshot",)

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot: Snapshot | None = snapshot
