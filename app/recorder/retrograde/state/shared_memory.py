"""Notices writes through NumPy, which reach no dispatcher and move no version counter.

Memory shared with an array is fingerprinted, and compared before each op that uses it and before a backward pass.
That finds the write but not its line. So while a graph may have saved such memory, the user's own lines are traced,
and a sample of the memory is compared after each.
"""

from __future__ import annotations

import ctypes
import sys
import weakref
import zlib
from types import FrameType
from typing import Any

import torch

from ..pytorch.switch import is_tapping
from ..source.files import is_user_file
from ..source.stacks import Stack, outward
from .log import EventLog
from .tensors import LARGE, Tensors
from .tracked import Tracked
from .values import is_readable

_MAX_HASHED_BYTES = 1 << 20
_SAMPLED_WORDS = 1024
_MAX_ARMED = 16
_MAX_TRACED_LINES = 5000  # For each backward pass, which bounds the cost in a loop of plain Python.


class _Region:
    def __init__(self, tensor: torch.Tensor, tracked: Tracked, storage: weakref.ref[torch.UntypedStorage]) -> None:
        self.tracked = tracked
        self._storage = storage
        self._dtype = tensor.dtype
        self._geometry = tensor.storage_offset(), tensor.shape, tensor.stride()
        self._start = int(tensor.storage_offset()) * tensor.element_size()
        span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
        self.size = span * tensor.element_size()
        self.refresh()

    def refresh(self) -> None:
        self._sample, self._hash = self._take_sample(), self._take_hash()

    def changed(self, thorough: bool) -> bool:
        return self._take_sample() != self._sample or (thorough and self._take_hash() != self._hash)

    def tensor(self) -> torch.Tensor | None:
        storage = self._storage()
        return (
            None if storage is None else torch.empty(0, dtype=self._dtype, device="cpu").set_(storage, *self._geometry)
        )

    def _memory(self) -> memoryview:
        storage = self._storage()
        if storage is None or storage.nbytes() < self._start + self.size:
            return memoryview(b"")
        return memoryview((ctypes.c_char * self.size).from_address(storage.data_ptr() + self._start)).cast("B")

    def _take_sample(self) -> bytes:
        memory = self._memory()
        words = len(memory) // 4
        if words <= _SAMPLED_WORDS:
            return memory.tobytes()
        return memory[: 4 * words].cast("I")[:: words // _SAMPLED_WORDS | 1].tobytes()

    def _take_hash(self) -> int:
        return zlib.crc32(self._memory()) if self.size <= _MAX_HASHED_BYTES else 0


class SharedMemory:
    def __init__(self, log: EventLog, tensors: Tensors) -> None:
        self._tensors = tensors
        self._log = log
        self.regions: dict[int, _Region] = {}  # By the id of their storage.
        self._armed: dict[int, _Region] = {}  # Those that a graph may have saved, oldest first.
        self._lines_left = _MAX_TRACED_LINES
        self._last_line: Stack | None = None
        self._tracer = self._trace

    def watch(self, tensor: torch.Tensor, tracked: Tracked, may_be_saved: bool) -> None:
        if not tensor.is_cpu or not is_readable(tensor) or not tensor.numel():
            return
        storage = tensor.untyped_storage()
        key = id(storage)
        earlier = self.regions.get(key)
        if earlier is not None:
            self._check(earlier, True, None)
        region = _Region(tensor, tracked, weakref.ref(storage, lambda _: self._forget(key)))
        if earlier is None or region.size >= earlier.size:
            self.regions[key] = region
        if may_be_saved:
            self._arm(key)

    def before_op(self, tensors: list[torch.Tensor]) -> list[int]:
        """Checks the shared memory among an op's arguments, and returns its keys."""
        keys = [id(tensor.untyped_storage()) for tensor in tensors if tensor.is_cpu and is_readable(tensor)]
        keys = [key for key in keys if key in self.regions]
        for key in keys:
            self._check(self.regions[key], True, None)
        return keys

    def holds(self, tensor: torch.Tensor) -> bool:
        return tensor.is_cpu and id(tensor.untyped_storage()) in self.regions

    def after_op(self, keys: list[int], may_write: bool, made_node: bool) -> None:
        for key in keys:
            if may_write:
                self.regions[key].refresh()
            if made_node:
                self._arm(key)

    def before_backward(self) -> None:
        for region in list(self._armed.values()):
            self._check(region, True, None)

    def after_backward(self, keep_graph: bool) -> None:
        for region in list(self._armed.values()):
            region.refresh()
        self._lines_left = _MAX_TRACED_LINES
        if not keep_graph:
            self.stop_tracing()

    def stop_tracing(self) -> None:
        if sys.gettrace() is self._tracer:
            sys.settrace(None)
            for frame in outward(sys._getframe()):
                if frame.f_trace is self._tracer:
                    frame.f_trace = None

    def _forget(self, key: int) -> None:
        self.regions.pop(key, None)
        self._armed.pop(key, None)

    def _check(self, region: _Region, thorough: bool, stack: Stack | None) -> None:
        if not region.changed(thorough) or (tensor := region.tensor()) is None:
            return
        region.refresh()
        place = {"e": "silent_write", "stack": stack or self._log.here(), "exact": stack is not None}
        tracked = region.tracked
        tracked.postponed = None
        if tracked.valued_in >= 0 or tensor.numel() <= LARGE:
            self._log.emit({**place, "tensor": tracked, "values": self._tensors.copies.of(tensor)})
            return
        # Only parts of it have been read, and the replay knows each of those apart.
        tracked.lose_values()
        self._log.emit({**place, "tensor": tracked})
        for part in list(self._tensors.known.values()):
            view = part.tensor() if part.ready is self._log.segments.current and tracked in part.sources() else None
            if view is not None and part.snapshot and (before := part.snapshot[0]()) is not None:
                values = self._tensors.copies.of(view, part)
                if values is not None and values.snapshot is not before:
                    self._log.emit({**place, "tensor": part, "values": values})

    def _arm(self, key: int) -> None:
        self._armed.pop(key, None)
        self._armed[key] = self.regions[key]
        if len(self._armed) > _MAX_ARMED:
            del self._armed[next(iter(self._armed))]
        # A debugger or a coverage tool keeps the tracer; the write is then placed where it is noticed.
        if sys.gettrace() is None and self._lines_left > 0:
            self._last_line = self._log.here()
            for frame in outward(sys._getframe()):
                if is_user_file(frame.f_code.co_filename):
                    frame.f_trace = self._tracer
            sys.settrace(self._tracer)

    def _trace(self, frame: FrameType, event: str, _argument: object) -> Any:
        if event == "call":
            return self._tracer if is_user_file(frame.f_code.co_filename) else None
        log = self._log
        self._lines_left -= 1
        if self._lines_left <= 0 or not self._armed or not log.active:
            self.stop_tracing()
            return None
        if is_tapping():
            with log.observing():
                for region in list(self._armed.values()):
                    self._check(region, False, self._last_line)
                running = frame.f_back if event == "return" else frame
                self._last_line = log.stacks.capture(running or frame)[0]
        return self._tracer
