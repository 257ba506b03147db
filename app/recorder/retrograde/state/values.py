"""Copies of tensor values, within a budget."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable

import torch

from ..output.archive import StoredTensor
from ..pytorch.switch import native
from .readings import Readings, bytes_of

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
    # As pairs of their parts.
    torch.complex128: "F64",
    torch.complex64: "F32",
}
STORABLE_TYPES = frozenset(_SAFETENSORS_NAMES)
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_SMALLEST_EVICTED = 1024
# These have no values, or compute them only when asked, which would change what they compile.
_DEFERRED_DEVICES = ("meta", "xla", "lazy", "hpu")
_has_storage = native._has_storage


def has_own_dispatch(tensor: torch.Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def is_readable(tensor: torch.Tensor) -> bool:
    """Whether the tensor has plain memory that can be read now without the run noticing."""
    if type(tensor) not in PLAIN_TYPES and has_own_dispatch(tensor):
        return False
    if tensor.layout is not torch.strided or tensor.is_nested or not _has_storage(tensor):
        return False
    if tensor.is_cpu:
        return True
    if not tensor.untyped_storage().nbytes():
        return False  # Sharded training frees the storage of parameters between uses.
    if tensor.is_cuda:
        return not torch.cuda.is_current_stream_capturing()
    return tensor.device.type not in _DEFERRED_DEVICES


def local_part(tensor: torch.Tensor) -> torch.Tensor:
    """What this process holds of a DTensor. Any other tensor is its own."""
    shard = None if type(tensor) in PLAIN_TYPES else getattr(tensor, "_local_tensor", None)
    return shard if isinstance(shard, torch.Tensor) else tensor


class Snapshot:
    """Counts against the budget for as long as anything refers to it."""

    __slots__ = ("__weakref__", "_budget", "key", "size", "stored")

    def __init__(self, budget: Budget, size: int) -> None:
        self._budget = budget
        self.key = str(next(budget.numbers))
        self.size = size
        self.stored: StoredTensor | None = None  # None while it is on its way from a device, and once it is evicted.
        budget.left -= size

    def evict(self) -> None:
        self._budget.left += self.size
        self.size = 0
        self.stored = None

    __del__ = evict


class Values:
    """An event's place for a snapshot. It may be filled after the event, and emptied when the room is needed."""

    __slots__ = ("snapshot",)

    def __init__(self) -> None:
        self.snapshot: Snapshot | None = None


class Budget:
    def __init__(self, total: int, readings: Readings) -> None:
        self.total = total
        self.left = total
        self.exceeded = False
        self.evictions = 0
        self.numbers = itertools.count()
        # Asked to free so many bytes, from values that matter less than those of the running iteration.
        self.make_room: Callable[[int], None] = lambda _: None
        self._readings = readings
        self._large: weakref.WeakSet[Snapshot] = weakref.WeakSet()

    def copy(self, tensor: torch.Tensor, previous: Snapshot | None = None) -> Snapshot | None:
        """The tensor's values, which are `previous` if those are still right. The tap must be off."""
        if not self.total or tensor.dtype not in STORABLE_TYPES or not is_readable(tensor):
            return None
        size = tensor.numel() * tensor.element_size()
        if size and tensor.is_cpu and not tensor.data_ptr():
            return None  # Its storage has been freed.
        if size > self.left and not self._find_room(size):
            return None
        snapshot = Snapshot(self, size)
        if tensor.is_complex():
            with torch.no_grad(), native._DisableTorchDispatch():
                tensor = torch.view_as_real(tensor.detach().resolve_conj())
        dtype, shape = _SAFETENSORS_NAMES[tensor.dtype], tuple(tensor.size())

        def receive(data: bytes) -> None:
            if snapshot.size == size:
                snapshot.stored = StoredTensor(dtype, shape, data)

        if tensor.is_cpu and tensor.is_contiguous() and not tensor.is_neg():
            receive(bytes_of(tensor))
        else:
            with torch.no_grad(), native._DisableTorchDispatch():
                self._readings.ask_for_bytes(tensor, receive)
        if previous is not None and snapshot.stored is not None and previous.stored == snapshot.stored:
            return previous
        if size >= _SMALLEST_EVICTED:
            self._large.add(snapshot)
        return snapshot

    def _find_room(self, size: int) -> bool:
        """One large tensor must not cost many small ones their values, so it gives way to them."""
        self.exceeded = True
        if size > self.total:
            return False
        self.make_room(size)
        if size > self.left:
            largest = max(self._large, key=lambda snapshot: snapshot.size, default=None)
            if largest is not None and largest.size >= 2 * size:
                largest.evict()
                self.evictions += 1
        return size <= self.left
