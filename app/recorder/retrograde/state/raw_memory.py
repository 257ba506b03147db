"""Notices what Triton kernels and extensions write. They go by a tensor's address, and dispatch no op.

A tensor is exposed when the program asks for its address, or when a custom Function makes it of zeros, since native
code takes the address unseen. Its checksum is taken then, and again before it is next used or a few ops later.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from ..pytorch.schemas import OpSchema
from ..pytorch.switch import native
from ..source.stacks import Stack
from .log import EventLog
from .tensors import LARGE, Tensors
from .values import STORABLE_TYPES, is_readable

_MAX_OPS_BEFORE_LAUNCH = 4  # Those that prepare a kernel's other arguments, not counting views and allocations.
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class _Exposure:
    __slots__ = ("checksum", "key", "ops_left", "stack", "tensor")

    def __init__(self, tensor: torch.Tensor, stack: Stack, is_fresh: bool) -> None:
        self.key = id(tensor)
        # A factory gives the program a copy of a result that anything else holds. Any other tensor is kept until it
        # has been checked, since a graph may have saved its memory.
        self.tensor: Callable[[], torch.Tensor | None] = weakref.ref(tensor) if is_fresh else lambda: tensor
        self.stack = stack
        self.checksum = _checksum(tensor)
        self.ops_left = _MAX_OPS_BEFORE_LAUNCH


class _Thread(threading.local):
    def __init__(self) -> None:
        self.exposed: dict[int, _Exposure] = {}
        self.functions = 0  # How many forwards and backwards of custom Functions are running.


def _checksum(tensor: torch.Tensor) -> torch.Tensor:
    """Neither sum makes a temporary. That of the bits misses an even number of flipped signs, and the other does not."""
    with torch.no_grad(), native._DisableTorchDispatch(), native._DisableAutocast():
        bits = _INTEGERS[tensor.element_size()]
        sums = [tensor.view(bits).sum(dtype=bits)]
        if tensor.is_floating_point():
            sums.append(tensor.sum().view(bits))
        return torch.stack(sums)


def _can_be_summed(tensor: torch.Tensor) -> bool:
    return tensor.dtype in STORABLE_TYPES and is_readable(tensor) and not tensor.is_neg() and tensor.numel() > 0


class RawMemory:
    """All methods need the tap off and torch functions disabled."""

    def __init__(self, log: EventLog, tensors: Tensors) -> None:
        self._log = log
        self._tensors = tensors
        self.thread = _Thread()

    def expose(self, tensor: torch.Tensor, stack: Stack, is_fresh: bool = False) -> None:
        tracked = self._tensors.known.get(id(tensor))
        if tracked is not None and tracked.unread:
            tracked.mark_unread(stack)  # Whatever it holds when it is read has been written in this way.
        elif _can_be_summed(tensor):
            earlier = self.thread.exposed.get(id(tensor))
            if earlier is not None and earlier.stack is stack and earlier.tensor() is tensor:
                return
            if earlier is not None:
                self._check(earlier)
            self.thread.exposed[id(tensor)] = _Exposure(tensor, stack, is_fresh)

    def before_op(self, schema: OpSchema, operands: list[Any]) -> None:
        if schema.is_view or schema.is_uninitialised or schema.is_zeroed:
            return
        used = {id(each.untyped_storage()) for each in operands if isinstance(each, torch.Tensor) and is_readable(each)}
        for exposure in list(self.thread.exposed.values()):
            exposure.ops_left -= 1
            tensor = exposure.tensor()
            if exposure.ops_left < 0 or tensor is None or id(tensor.untyped_storage()) in used:
                self._check(exposure)

    def check_all(self) -> None:
        for exposure in list(self.thread.exposed.values()):
            self._check(exposure)

    def note_write(self, tensor: torch.Tensor, stack: Stack) -> dict[str, Any]:
        """The event has no values. They are copied when they are next read, or now if that is cheap."""
        tracked = self._tensors.use(tensor, reads=False)
        tracked.note_write(self._log.segments.current)
        event = {"e": "silent_write", "tensor": tracked, "stack": stack, "exact": True}
        self._log.emit(event)
        for each in (tracked, *tracked.sources()):
            each.lose_values()
        if tensor.is_cpu or tensor.numel() <= LARGE:
            self._tensors.use(tensor)
        return event

    def _check(self, exposure: _Exposure) -> None:
        tensor = exposure.tensor()
        del self.thread.exposed[exposure.key]
        if tensor is None or not _can_be_summed(tensor):
            return
        with native._DisableTorchDispatch():
            differs = (_checksum(tensor) != exposure.checksum).any()
        if tensor.is_cpu:
            if differs:
                self.note_write(tensor, exposure.stack)
            return
        # The answer comes later, so the event keeps its place and is left out until then.
        event = self.note_write(tensor, exposure.stack)
        event["e"] = None
        segment = self._log.segments.current

        def receive(answers: list[bool]) -> None:
            if answers[0]:
                event["e"] = "silent_write"
                segment.revision += 1

        self._log.readings.ask(differs, receive)
