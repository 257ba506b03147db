"""Decides which segments of a run to keep, and which of them keep their values.

A short, small run is kept whole. Any other keeps the segments that show something new, those with living nodes, the
last few, and those that the stories of all these reach into.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from itertools import islice
from typing import Any

from .novelty import Novelty
from .segment import Segment
from .values import Budget

MAX_SEGMENTS = 256  # A run within both caps is kept whole, unless its values are large.
MAX_EVENTS = 200_000
RECENT_ITERATIONS = 4
# Past this or MAX_SEGMENTS, even segments with living nodes go. A graph of a million ops fits: each op may add a death.
_MAX_LIVE_EVENTS = 2_500_000
_OLDEST_LIVE = 16  # How many of them stay in any case, besides the newest.
_CHEAP_BYTES = 1 << 20  # An iteration with no more values than this always has them all copied.
_SHORT_RUN_BYTES = 64 << 20  # So has every iteration until this much has been copied, and the first few.
_SHORT_RUN_ITERATIONS = 2
_SWEEP_EVERY = 16  # Segments, or the following number of events.
_SWEEP_EVENTS = 4096
# What a segment's values are worth.
_REPEAT, _HANDLED, _DISTINCT, _INCIDENT = range(4)


def with_needed(segments: Iterable[Segment]) -> set[Segment]:
    found = set(segments)
    pending = list(found)
    while pending:
        more = [each for each in tuple(pending.pop().needs) if each not in found and not each.is_dropped]
        found.update(more)
        pending += more
    return found


class Segments:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        budget.make_room = self._make_room
        self.novelty = Novelty()
        self.current = Segment(0, None)
        self.kept = [self.current]  # Replaced and never changed, since the thread that writes the file reads it.
        self.recent_iterations = RECENT_ITERATIONS
        self.is_cheap = True
        self.has_odd_types = False  # The replay has no values for some, and rounds half precision its own way.
        self._has_had_incident = False
        self.cut_live_graph = False
        self.unmatched = 0  # How many dropped segments have no kept one to stand for them.
        self._is_whole = True
        self._is_long = False
        self._events = 0
        self._copied_bytes = 0
        self._unswept = [0, 0]
        self._trained = 0
        self._last_trained: Segment | None = None
        self._examples: dict[Hashable, Segment] = {}
        # Iterations in a row with non-finite gradients: the first and the length, for the latest and the longest.
        self._streak: tuple[Segment, int] | None = None
        self._longest_streak: tuple[Segment, int] | None = None
        self._streak_has_values = False

    def pin(self, key: Hashable) -> bool:
        """Keeps the running iteration and the one before, the first time that a key is given."""
        is_new = self.novelty.is_new_request(key, self.current)
        if is_new:
            self.current.is_asked_for = True
            self._pin_incident(self.current)
        return is_new

    def is_after_incident(self) -> bool:
        """Iterations that inherit a NaN only show the damage."""
        return self._streak is not None and self._streak_has_values

    def wants_values_of_incident(self) -> bool:
        is_routine = self.current.is_overflow  # A scaler's.
        return not self.is_after_incident() and not is_routine and self.novelty.is_new_incident(self.current)

    def cut(self, iteration: int | None) -> None:
        finished = self.current
        self._judge(finished)
        following = Segment(finished.number + 1, iteration)
        is_short = self._copied_bytes < _SHORT_RUN_BYTES or self._trained < _SHORT_RUN_ITERATIONS
        following.copies_all = self.is_cheap or is_short
        self._has_had_incident = self._has_had_incident or bool(finished.backward_incidents)
        has_values = bool(self._budget.total) and not self._budget.exceeded and not finished.was_refused_values
        is_calm = finished.has_backward and not self._has_had_incident and not self.has_odd_types
        following.replay_finds_overflows = has_values and is_calm
        self.kept = [*self.kept, following]
        self.current = following
        self._events += finished.size()
        if not following.copies_all or following.number >= MAX_SEGMENTS or self._events > MAX_EVENTS:
            self._is_whole = False
        self._unswept = [self._unswept[0] + 1, self._unswept[1] + finished.size()]
        if finished.is_excluded or self._unswept[0] >= _SWEEP_EVERY or self._unswept[1] >= _SWEEP_EVENTS:
            self._sweep()

    def keep_only(self, iterations: range) -> None:
        """Those that their stories reach into stay too."""
        wanted = with_needed(segment for segment in self.kept if segment.last_iteration in iterations)
        for segment in self.kept:
            is_after_loop = segment is self.current and segment.last_iteration is None
            segment.is_excluded = segment.is_excluded or not (segment in wanted or is_after_loop)

    def finish(self) -> None:
        last = self.current
        if last.is_excluded:
            last.events = []
        self._judge(last)
        self._sweep()

    def for_unfinished_file(self) -> list[Segment]:
        """Fewer than are kept, since each costs time to encode and most will have been dropped by the next write."""
        kept = self.kept
        chosen = with_needed([*self._pinned(kept), *self._recent(kept, 1), *self._oldest_live(kept)])
        return [segment for segment in kept if segment in chosen and not segment.is_excluded]

    def _judge(self, segment: Segment) -> None:
        segment.postponed = []
        if segment.is_excluded:
            return
        self._copied_bytes += segment.value_bytes
        if not segment.copies_all:
            segment.release_values()  # Without the parameters, the rest are of no use.
            if segment.has_backward and not self._is_long:
                self._keep_values_of_first()
        is_distinct, is_incident = self.novelty.judge(segment)
        if is_distinct:
            segment.is_pinned = True
            segment.worth = max(segment.worth, _DISTINCT)
        if is_incident:
            self._pin_incident(segment)
        if segment.is_pinned:
            self._examples.setdefault(segment.signature, segment)
            self._examples.setdefault(segment.signature[0], segment)
        if segment.has_backward:
            self._follow_streak(segment)
            self.is_cheap = segment.wanted_bytes <= _CHEAP_BYTES
            self._last_trained = segment
            self._trained += 1

    def _keep_values_of_first(self) -> None:
        """The run has turned out to be long and large. Each iteration with values adds to its file and to its replay."""
        self._is_long = True
        trained = [segment for segment in self.kept if segment.has_backward and segment.values]
        for segment in trained[1:]:
            if not segment.backward_incidents and not segment.is_asked_for:
                segment.release_values()

    def _pin_incident(self, segment: Segment) -> None:
        segment.is_pinned = True
        is_serious = bool(segment.backward_incidents) and not segment.is_overflow and segment.copies_all
        is_serious = is_serious and not self._streak_has_values
        segment.worth = max(segment.worth, _INCIDENT if is_serious else _HANDLED)
        # What was inherited may have been made by the update before.
        if self._last_trained is not None:
            segment.needs.add(self._last_trained)

    def _follow_streak(self, segment: Segment) -> None:
        """The NaN that ruins a run may look just like an earlier one that was skipped."""
        if not segment.backward_incidents:
            if self._streak is not None:
                self._streak[0].worth = min(self._streak[0].worth, _HANDLED)
            self._streak = None
            self._streak_has_values = False
            return
        self._streak_has_values = self._streak_has_values or segment.worth == _INCIDENT
        self._streak = (segment, 1) if self._streak is None else (self._streak[0], self._streak[1] + 1)
        if self._longest_streak is None or self._streak[1] > self._longest_streak[1]:
            self._longest_streak = self._streak

    def _pinned(self, kept: list[Segment]) -> list[Segment]:
        streaks = [streak[0] for streak in (self._streak, self._longest_streak) if streak is not None]
        return [segment for segment in kept if segment.is_pinned] + streaks

    @staticmethod
    def _recent(kept: list[Segment], count: int) -> list[Segment]:
        """Evaluation does not push training out."""
        recorded = [segment for segment in kept if not segment.is_excluded]
        trained = (segment for segment in reversed(recorded) if segment.has_backward or segment.has_update)
        return [*islice(trained, count), *recorded[-2:], kept[-1]]

    @staticmethod
    def _oldest_live(kept: list[Segment]) -> list[Segment]:
        return list(islice((segment for segment in kept if segment.has_live_nodes()), _OLDEST_LIVE))

    def _sweep(self) -> None:
        self._unswept = [0, 0]
        kept = self.kept
        wanted = {segment for segment in kept if not segment.is_excluded} | {self.current}
        if not self._is_whole:
            certain = {*self._pinned(kept), *self._recent(kept, self.recent_iterations)}
            wanted &= with_needed([*certain, *(segment for segment in kept if segment.has_live_nodes())])
            wanted -= self._over_the_cap([each for each in kept if each in wanted], certain)
        ended: list[Any] = []
        self.kept = [segment for segment in kept if segment in wanted]
        for segment in kept:
            if segment not in wanted:
                ended += segment.ended_before + segment.ended
                self._drop(segment)
            elif ended:
                segment.ended_before = [each for each in {*ended, *segment.ended_before} if each.is_in_kept_segment()]
                ended = []

    def _over_the_cap(self, wanted: list[Segment], certain: set[Segment]) -> set[Segment]:
        surplus = len(wanted) - max(MAX_SEGMENTS, len(certain) + MAX_SEGMENTS // 2)
        surplus_events = sum(segment.size() for segment in wanted) - _MAX_LIVE_EVENTS
        others = [segment for segment in wanted if segment not in certain]
        dropped = set()
        for segment in others[_OLDEST_LIVE:] + others[:_OLDEST_LIVE]:
            if surplus <= 0 and surplus_events <= 0:
                break
            dropped.add(segment)
            surplus -= 1
            surplus_events -= segment.size()
            self.cut_live_graph = self.cut_live_graph or segment.has_live_nodes()
        return dropped

    def _drop(self, segment: Segment) -> None:
        example = self._examples.get(segment.signature) or self._examples.get(segment.signature[0])
        if example is not None and not segment.is_excluded:
            example.repeats += 1
            example.last_repeat = max(example.last_repeat or 0, segment.iteration or 0)
        elif not segment.is_excluded:
            self.unmatched += 1
        segment.drop()

    def _make_room(self, wanted: int) -> None:
        others = [segment for segment in self.kept[:-1] if segment.values and segment.worth < _INCIDENT]
        for segment in sorted(others, key=lambda segment: segment.worth):
            if self._budget.left >= wanted:
                return
            segment.release_values()
