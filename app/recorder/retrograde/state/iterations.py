"""Numbers the iterations of a run, and cuts it into segments.

An iteration is a pass of the innermost loop around a backward call. The loop is known only from the first such call,
so the start of the first iteration is marked afterwards. A pass that only evaluates is not counted.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from threading import RLock, get_ident
from typing import Any, Protocol

import torch

from ..source.loops import TrainingLoops
from ..source.stacks import Stack
from .events import OpEvent
from .log import EventLog
from .segment import Segment

# A long stretch is cut where a loop repeats, so that its segments repeat too, and at the latest at the last of these.
_EVENTS_IN_EVALUATION = 1000
_EVENTS_AT_A_LOOP = 20_000
MAX_EVENTS_IN_SEGMENT = 25_000


class IterationListener(Protocol):
    def backward_begins(
        self, roots: list[torch.Tensor], nodes: list[Any], leaves: list[torch.Tensor], accumulates: bool, stack: Stack
    ) -> None:
        """Before an outermost call."""

    def backward_ended(
        self, roots: list[torch.Tensor], leaves: list[torch.Tensor], accumulates: bool, stack: Stack
    ) -> None:
        """Before the wait for the device. A call that failed has no leaves."""

    def iteration_ended(self, number: int | None) -> None:
        """None for a stretch outside any loop."""


class _Pass:
    def __init__(self, marker: dict[str, Any] | None, segment: Segment | None) -> None:
        self.marker = marker
        self.segment = segment  # The one that it began.
        self.first_stack: Stack | None = None
        self.landmarks: set[Stack] = set()
        self.has_backward = False
        self.has_trained = False
        self.has_evaluated = False


class Iterations:
    """All methods need the tap off, and do nothing inside a block."""

    def __init__(self, log: EventLog, limit: range | None) -> None:
        self._log = log
        self._limit = limit
        self._loops = TrainingLoops(log.here(), torch.nn.Module._call_impl.__code__)
        self.listeners: list[IterationListener] = []
        self.on_cut: Callable[[], None] = lambda: None
        self.number: int | None = None
        self.count = 0
        self.is_evaluating = False
        self.is_building = False  # A graph has been built since the last backward call, in this pass.
        self.last_stack: Stack | None = None
        self._thread = get_ident()  # The one that trains. Those that load data have no say.
        self._lock = RLock()  # Several threads may train at once.
        self._pass = _Pass(None, None)
        self._outside_since = 0  # The number of a segment.
        self._exclude_if_not_wanted()

    def wants_ops(self) -> bool:
        """The tap must be on before the first wanted iteration begins, which only the tap can notice."""
        limit = self._limit
        if limit is None:
            return True
        if self.number is None:
            return self.count in limit
        is_about_to = self.number + 1 == limit.start and bool(self._pass.landmarks) and bool(limit)
        return self.number in limit or is_about_to

    def arrive(self, stack: Stack) -> None:
        """The run is about to do something at this place."""
        if get_ident() != self._thread or self._log.block.events is not None:
            return
        loops = self._loops
        move = loops.moves.get((self.last_stack, stack)) or loops.move(self.last_stack, stack)
        self.last_stack = stack
        # A guard has skipped the rest of the pass, with no op of its own.
        starts_over = move.calls_again and self.is_building and stack is self._pass.first_stack
        if starts_over or move.repeats_training or move.is_training is (self.number is None):
            with self._lock:
                if move.is_training:
                    self._begin()
                elif self.number is not None:
                    self._leave()
                self._pass.first_stack = stack
        if move.repeats_other:
            size = len(self._log.segments.current.events)
            if size >= (_EVENTS_IN_EVALUATION if self.is_evaluating else _EVENTS_AT_A_LOOP):
                self.cut()

    def begin_forward(self) -> None:
        """Called before anything that builds a graph."""
        if self.is_building or self._log.block.events is not None:
            return
        this = self._pass
        if self.number is None and this.has_backward:
            with self._lock:
                self._end_pass()
                self.cut()
                this = self._pass = _Pass(None, None)
        self.is_building = this.has_trained = True
        self.is_evaluating = False

    def note_module_without_graph(self) -> None:
        if get_ident() == self._thread and self._log.block.events is None:
            self._pass.has_evaluated = self.is_evaluating = True

    def begin_backward(self, stack: Stack, accumulates: bool) -> None:
        if self._log.block.events is not None:
            return
        with self._lock:
            self._arrive_at_landmark(stack, accumulates)
            self._pass.has_backward = self._pass.has_trained = self._log.segments.current.has_backward = True
            self.is_building = self.is_evaluating = False

    def begin_update(self, stack: Stack) -> None:
        """Where there is no backward call, as under torch.func, the optimizer's step shows which loop trains."""
        is_landmark = not self._pass.has_backward and (self.number is None or self._loops.is_known(stack))
        if is_landmark and self._log.block.events is None:
            with self._lock:
                self._arrive_at_landmark(stack, True)
        self._pass.has_trained = self._log.segments.current.has_update = True

    def _arrive_at_landmark(self, stack: Stack, accumulates: bool) -> None:
        if get_ident() != self._thread:
            self._thread, self.last_stack = get_ident(), None
        is_in_loop = self._loops.note_backward(stack, accumulates)
        if self.number is None and self._loops.move(None, stack).is_training:
            self._begin_afterwards(stack)
        self.arrive(stack)
        if is_in_loop and stack in self._pass.landmarks:
            self._begin()  # With the tap off, nothing else may have been seen between the two calls.
        self._pass.landmarks.add(stack)

    def cut(self) -> None:
        with self._lock:
            self._log.cut(self.number)
        if self._limit is not None:
            self._exclude_if_not_wanted()
            self.on_cut()

    def finish(self) -> None:
        self._end_pass()

    def _begin(self) -> None:
        self._end_pass()
        self.number = self.count
        self.count += 1
        self._start_pass({"e": "iteration", "number": self.number})

    def _leave(self) -> None:
        self._end_pass()
        self.number = None
        self._start_pass({"e": "iteration"})
        self._outside_since = self._log.segments.current.number

    def _start_pass(self, marker: dict[str, Any]) -> None:
        self.is_building = self.is_evaluating = False
        self.cut()
        self._log.emit(marker)
        self._pass = _Pass(marker, self._log.segments.current)

    def _end_pass(self) -> None:
        this = self._pass
        if self.number is not None and this.has_evaluated and not this.has_trained and self.count > 1:
            self._take_back(this)
        elif self.number is not None or this.has_trained:
            for listener in self.listeners:
                listener.iteration_ended(self.number)

    def _take_back(self, this: _Pass) -> None:
        """The training loop has been used to evaluate, so the pass is a phase of the iteration before."""
        self.count -= 1
        for segment in self._log.segments.kept:
            if segment.iteration == self.number:
                segment.iteration = segment.last_iteration = self.count - 1
        if this.marker is not None and this.segment is not None:
            this.marker["e"] = None  # The encoder leaves it out.
            this.segment.revision += 1

    def _exclude_if_not_wanted(self) -> None:
        if self._limit is not None:
            number = self.count if self.number is None else self.number
            self._log.segments.current.is_excluded = number not in self._limit

    def _begin_afterwards(self, backward: Stack) -> None:
        """Marks the passes that the loop has made so far. All but the last have skipped their backward call."""
        if self._pass.has_backward:
            self._end_pass()
        segments = [each for each in self._log.segments.kept if each.number >= self._outside_since]
        starts = list(self._starts(segments, backward)) or [(segments[-1], len(segments[-1].events), None)]
        for offset, (segment, index, _) in reversed(list(enumerate(starts))):
            segment.events.insert(index, {"e": "iteration", "number": self.count + offset})
            segment.revision += 1
            segment.last_iteration = max(segment.last_iteration or 0, self.count + offset)
        for segment in segments:
            begun = sum(start.number < segment.number for start, _, _ in starts)
            if begun:
                segment.iteration = self.count + begun - 1
                segment.last_iteration = max(segment.last_iteration or 0, segment.iteration)
        self.count += len(starts)
        self.number = self.count - 1
        self.last_stack = backward
        self._pass = _Pass(None, None)
        self._pass.first_stack = starts[-1][2]

    def _starts(self, segments: list[Segment], backward: Stack) -> Iterator[tuple[Segment, int, Stack | None]]:
        start = None
        first = last = None
        has_graph = has_module = False
        inside: dict[Stack, bool] = {}
        for segment in segments:
            after_last = 0  # Markers and declarations come before the op that they are for.
            for index, held in enumerate(segment.events):
                event = held[0].spell_out(held, {}) if type(held) is tuple else held
                stack = _place_of(event)
                if stack is None:
                    continue
                if stack not in inside:
                    inside[stack] = self._loops.shares_loop(stack, backward)
                move = self._loops.move(last, stack)
                starts_over = move.calls_again and has_graph and stack is first
                if inside[stack] and (start is None or move.repeats_training or starts_over):
                    if start is not None and (has_graph or not has_module):
                        yield *start, first
                    start, first, has_graph, has_module = (segment, after_last), stack, False, False
                if inside[stack] and type(event) is OpEvent:
                    has_graph = has_graph or bool(event.nodes)
                    has_module = has_module or event.module is not None
                last = stack if inside[stack] else last
                after_last = index + 1
        if start is not None:
            yield *start, first


def _place_of(event: Any) -> Stack | None:
    """Where an event happened. A declaration's stack only says where its tensor was made."""
    if type(event) is OpEvent:
        return event.stack
    if type(event) is dict and "mode" in event:
        return event.get("stack")
    return None
