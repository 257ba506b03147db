"""What the recorder knows of one tensor object."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any

import torch

from ..source.stacks import Stack
from .events import Layout
from .log import EventLog
from .segment import Segment
from .values import Snapshot


def layout_of(tensor: torch.Tensor) -> Layout:
    try:
        return tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype, tensor.device  # type: ignore[return-value]
    except RuntimeError:
        shape = (tensor.numel(),) if tensor.is_nested else tensor.size()
        return shape, None, 0, tensor.dtype, tensor.device


def version_of(tensor: torch.Tensor) -> int | None:
    """None for an inference tensor, which has no counter."""
    try:
        return tensor._version
    except RuntimeError:
        return None


class Tracked:
    """It never keeps the tensor alive. One is made for nearly every op, so what is rarely set has a default here."""

    name: str | None = None
    is_parameter = False
    # The engine has no values for such a tensor, so every op on it is recorded as an opaque one.
    is_exotic = False
    is_complex = False  # And in no other way exotic.
    grad: Tracked | None = None
    source: Tracked | None = None  # The tensor that it is a view or an alias of.
    is_hidden = False  # It comes from `.data`, so no version check sees a write to it.
    # Its memory may be filled behind the dispatcher's back, so its values are copied when they are first read.
    # A stack says which call writes to it.
    unread: bool | Stack = False
    owed: tuple[Any, int | None] | None = None  # What has kept a place for its values, and their version.
    postponed: Any = None
    snapshot: tuple[weakref.ref[Snapshot], int | None] | None = None
    form = 0  # See repeats.py. It is 0 until it is needed, and again once its layout may have changed.
    declarations = 0  # In segments that are not dropped.
    used_before: Segment | None = None  # The one before `segment`.

    def __init__(
        self, table: dict[int, Tracked], log: EventLog, tensor: torch.Tensor, number: int, origin: Stack | None
    ) -> None:
        self._table = table
        self._log = log
        self._key = id(tensor)
        self._ref: weakref.ref[torch.Tensor] | None = weakref.ref(tensor, self.release)
        self.id = number
        self.origin = origin
        self.requires_grad = tensor.requires_grad
        # Where it was made, last made or declared, and last given another history or layout.
        self.born = self.segment = self.changed_in = segment = log.segments.current
        self.ready: Segment | None = segment  # The same as `segment`, if the replay has its values there too.
        self.valued_in = segment.number  # The last segment in which it had.

    def tensor(self) -> torch.Tensor | None:
        return None if self._ref is None else self._ref()

    def is_alive(self) -> bool:
        return self._ref is not None

    def enter(self, segment: Segment) -> None:
        """It is declared in a later segment than the one that knew it."""
        self.used_before, self.segment = self.segment, segment
        self.owed = self.postponed = None
        self.form = 0
        self.declarations += 1
        segment.declared.append(self)

    def gain_values(self) -> None:
        self.ready = self.segment
        self.valued_in = self.segment.number
        self.owed = None

    def lose_values(self) -> None:
        self.ready = self.owed = None
        self.valued_in = -1

    def mark_unread(self, unread: bool | Stack) -> None:
        self.unread = unread
        self.lose_values()

    def derive_from(self, source: Tracked) -> None:
        """It is a view, an alias or a selection of the source, and has values only if that has."""
        if source.ready is not self.segment:
            self.lose_values()
            self.valued_in = source.valued_in
            self.unread = source.unread

    def view(self, source: Tracked) -> None:
        self.source = source
        if source.is_hidden:
            self.is_hidden = True
        if source.source is not None and source.source._ref is None:
            source.source = source.source.source  # Or `x = x[1:]` in a loop would make a chain without end.
        if source.ready is not self.segment:
            self.derive_from(source)

    def sources(self) -> Iterator[Tracked]:
        source = self.source
        while source is not None:
            yield source
            source = source.source

    def is_temporary(self, segment: Segment) -> bool:
        """Whether a write to it concerns nothing outside this segment."""
        each: Tracked | None = self
        while each is not None:
            if each.born is not segment or each.ready is not segment or each.postponed or each.is_hidden:
                return False
            each = each.source
        return True

    def note_write(self, segment: Segment) -> None:
        for each in (self, *self.sources()) if self.source else (self,):
            each.postponed = None
            # The graph of the last segment to use it may have saved it, and fail much later.
            earlier = each.used_before if each.segment is segment else each.segment
            if earlier is not None and earlier.has_live_nodes() and not earlier.is_dropped:
                earlier.needs.add(segment)

    def note_change(self) -> None:
        """It has got another history or layout. If this segment is dropped, the replay must take it as new."""
        segment = self._log.segments.current
        self.form = 0
        if self.changed_in is not segment:
            self.changed_in = segment
            segment.ended.append(self)

    def is_in_kept_segment(self) -> bool:
        return self.declarations > 0 or not self.born.is_dropped

    def release(self, _ref: object = None) -> None:
        """Ends this identity: the tensor has died, or goes on under another."""
        if self._ref is None:
            return
        self._ref = self.grad = self.owed = self.postponed = None
        if self._table.get(self._key) is self:
            del self._table[self._key]
        log = self._log
        log.emit(self.id)
        if self.name is not None:
            self.segment.named.append(self)
        if self.born is not log.segments.current and log.active:
            log.segments.current.ended.append(self)

    def detach(self) -> int:
        """Ends an identity that only shadowed another. Returns the event of its death."""
        self._ref = self.grad = None
        return self.id
