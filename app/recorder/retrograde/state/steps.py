"""Cuts a run into steps and decides which to keep.

A step runs from one forward pass to the next. It declares every tensor that it takes over from earlier steps, so the
replay can start at any step. Past the cap, old steps are dropped once their nodes have died. Everything after the
oldest step with a living node stays, since the write that spoils a saved tensor need not be connected to its graph.
"""

from __future__ import annotations

from collections import deque
from typing import Any

from .values import Budget, Snapshot, Values

MAX_STEPS = 256  # A run within both caps is kept whole.
MAX_EVENTS = 200_000
RECENT_STEPS = 4  # What a longer run keeps besides the steps with living nodes.
# Past this or MAX_STEPS, even steps with living nodes go. A graph of a million ops fits: each op may add a death.
MAX_LIVE_EVENTS = 2_500_000
MAX_EVENTS_IN_STEP = 25_000  # Cuts a long stretch that never calls backward.

Event = Any  # A dict that is nearly the JSON object, or an OpEvent.


class Step:
    __slots__ = ("events", "live_nodes", "nested_events", "number", "value_bytes", "values")

    def __init__(self, number: int) -> None:
        self.number = number
        self.events: list[Event] = []
        self.nested_events = 0
        self.live_nodes = 0
        self.values: list[Values] = []
        self.value_bytes = 0

    def size(self) -> int:
        return len(self.events) + self.nested_events

    def keep(self, snapshot: Snapshot | None) -> Values | None:
        if snapshot is None:
            return None
        self.value_bytes += len(snapshot.stored.data)
        self.values.append(Values(snapshot))
        return self.values[-1]

    def release_values(self) -> None:
        for values in self.values:
            values.snapshot = None
        self.values.clear()


class Steps:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.current = Step(0)
        self._window = deque([self.current])
        self._finished_events = 0
        self._past_cap = False
        self._pinned: list[Step] = []
        self._pin_current = False
        # Whether declarations carry the values of every tensor, because earlier steps may lose theirs.
        self.self_contained = False
        self.cut_live_graph = False

    def pin_first_non_finite(self) -> None:
        """Keeps the step in which a gradient first stops being finite: the steps after it only show the damage."""
        self._pin_current = not self._pinned

    def cut(self) -> None:
        finished = self.current
        self._finished_events += finished.size()
        if self._pin_current:
            self._pin_current = False
            self._pinned = self._needed_by(finished)
        self.current = Step(finished.number + 1)
        self._window.append(self.current)
        self._past_cap = self._past_cap or len(self._window) > MAX_STEPS or self._finished_events > MAX_EVENTS
        if self._past_cap:
            self.self_contained = True
            self._drop_old_steps()
        self._make_room(2 * finished.value_bytes)

    def kept(self) -> list[Step]:
        first = self._window[0].number
        return [step for step in self._pinned if step.number < first] + list(self._window)

    def _needed_by(self, last: Step) -> list[Step]:
        window = list(self._window)
        first = next((step for step in window if step.live_nodes), last)
        return window[window.index(first) :]

    def _drop_old_steps(self) -> None:
        while len(self._window) > RECENT_STEPS:
            oldest = self._window[0]
            if oldest.live_nodes:
                if len(self._window) <= MAX_STEPS and self._finished_events <= MAX_LIVE_EVENTS:
                    return
                self.cut_live_graph = True
            self._finished_events -= oldest.size()
            if oldest not in self._pinned:
                # A living node still refers to its step, which must not keep the events alive with it.
                oldest.events = []
                oldest.release_values()
            self._window.popleft()

    def _make_room(self, wanted: int) -> None:
        if self._budget.left >= wanted:
            return
        self.self_contained = True
        for step in list(self._window)[:-2]:
            if self._budget.left < wanted and step.values and step not in self._pinned:
                step.release_values()
                self._budget.exceeded = True
