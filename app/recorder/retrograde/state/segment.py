"""A segment is a stretch of a run that is kept or dropped as a whole: an iteration, or a part of a long one.

It declares every tensor that it takes over from earlier segments, so the replay can go on with any of them. The file
calls it a step.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ..source.stacks import Stack
from .events import Event
from .values import Snapshot, Values


class Lifeline:
    """Held by the marks of a segment's nodes, and by nothing else."""


class Segment:
    def __init__(self, number: int, iteration: int | None) -> None:
        self.number = number
        self.iteration = iteration  # At its start.
        self.last_iteration = iteration
        self.events: list[Event] = []
        self.nested_events = 0
        self.revision = 0  # Counts the changes to events that may already have been encoded.
        self.has_backward = False
        self.has_update = False
        self.is_excluded = False  # By --iterations.

        self._lifeline: Callable[[], Lifeline | None] = lambda: None
        self.needs: set[Segment] = set()  # Those that its story reaches into.
        self.named: list[Any] = []  # Those of its tensors that had a name when they died.
        self.declared: list[Any] = []  # The tensors that it took over.
        # Tensors and hooks from earlier segments that ended or changed in this one, and in dropped ones just before.
        self.ended: list[Any] = []
        self.ended_before: list[Any] = []

        self.copies_all = True  # Or else parameters are copied only once an incident is seen.
        self.postponed: list[Any] = []
        self.values: list[Values] = []
        self.value_bytes = 0
        self.wanted_bytes = 0
        self.lacks_values = False
        self.was_refused_values = False  # Even an incident would not have had them all.
        self.worth = 0  # Values are given up in the order of this, and then of age.

        self.non_finite: set[tuple[Stack | None, int]] = set()  # Where forward gave one, and its flag.
        self.repeat_flags: dict[tuple[int, int], int] = {}  # For results of repeated ops, by their id and version.
        # An incident would have all its values, so ops that can only overflow need not be scanned.
        self.replay_finds_overflows = False
        self.backward_incidents: list[tuple[Any, ...]] = []
        self.is_overflow = True  # All those incidents may be a scaler's routine.

        self.signature: tuple[int, int] = (0, 0)
        self.is_pinned = False
        self.is_asked_for = False  # For an error, or by the ledger.
        self.is_dropped = False
        self.repeats = 0  # How many dropped segments it stands for.
        self.last_repeat: int | None = None

    def has_live_nodes(self) -> bool:
        return self._lifeline() is not None

    def lifeline(self) -> Lifeline:
        lifeline = self._lifeline()
        if lifeline is None:
            lifeline = Lifeline()
            self._lifeline = weakref.ref(lifeline)
        return lifeline

    def size(self) -> int:
        return len(self.events) + self.nested_events

    def hold(self, values: Values, snapshot: Snapshot | None) -> None:
        if snapshot is None:
            self.lacks_values = self.was_refused_values = True
            return
        values.snapshot = snapshot
        self.value_bytes += snapshot.size
        self.values.append(values)
        self.revision += 1

    def release_values(self) -> None:
        self.lacks_values = self.lacks_values or bool(self.values)
        for values in self.values:
            values.snapshot = None
        self.values = []
        self.revision += 1

    def drop(self) -> None:
        """Living nodes and tensors still refer to it, and must not keep all this alive."""
        self.is_dropped = True
        self.release_values()
        for tracked in self.declared:
            tracked.declarations -= 1
        self.events, self.declared, self.ended, self.ended_before, self.postponed = [], [], [], [], []
        self.named, self.needs = [], set()


class EndedHook(NamedTuple):
    id: int
    born: Segment

    def is_in_kept_segment(self) -> bool:
        return not self.born.is_dropped
