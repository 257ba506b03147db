"""The events of a run, and the rules for where each goes."""

from __future__ import annotations

import itertools
import sys
import threading
import traceback
from typing import Any, NamedTuple

import torch

from ..pytorch.nodes import Node
from ..pytorch.switch import Unseen, native
from ..source.files import Sources
from ..source.stacks import Stack, Stacks
from .events import Event
from .readings import Readings
from .segment import Lifeline, Segment
from .segments import Segments
from .values import Budget

_MAX_PROBLEMS = 8
_MAX_UNSEEN = 32
_log_numbers = itertools.count()


class _OpenBlock(threading.local):
    events: list[Event] | None = None  # Those of the thread's innermost open block.


class NodeMark(NamedTuple):
    """Lies in a node's metadata to identify it. Nodes take no weak references, but this dies with its node."""

    id: int
    stack: Stack | None
    result: Any  # The identity of an output, unless the node's slots cannot be read.
    segment: Segment
    lifeline: Lifeline


class _Observing(Unseen):
    __slots__ = ("_log",)

    def __init__(self, log: EventLog) -> None:
        self._log = log

    def __exit__(self, *failure: Any) -> Any:
        is_our_fault = isinstance(failure[1], Exception)
        if is_our_fault:
            self._log.note_problem()
        super().__exit__(*failure)
        return is_our_fault


class EventLog:
    def __init__(self, value_budget: int, sources: Sources) -> None:
        self.active = True
        self.readings = Readings()
        self.budget = Budget(value_budget, self.readings)
        self.segments = Segments(self.budget)
        self.stacks = Stacks(torch.nn.Module._call_impl.__code__, sources)
        self.numbers = itertools.count(1)  # For nodes, calls, regions and hooks.
        # Nodes may outlive a recording, and the next one must not take their marks for its own.
        self.mark_key = f"retrograde.{next(_log_numbers)}"
        self.problems: list[str] = []
        self.unseen: dict[tuple[str, str | None], Stack] = {}
        self.block = _OpenBlock()
        # Those of the outermost backward call, for the threads of devices, which have no block of their own.
        self.backward_events: list[Event] | None = None
        self._open_blocks: list[list[Event]] = []

    def emit(self, event: Event) -> None:
        if self.active:
            block = self.block.events
            if block is None and self.backward_events is not None and native._current_graph_task_id() >= 0:
                block = self.backward_events
            (self.segments.current.events if block is None else block).append(event)

    def here(self) -> Stack:
        return self.stacks.capture(sys._getframe(1))[0]

    def observing(self) -> _Observing:
        """For the recorder's own work: the run sees none of it, and a fault in it does not reach the run."""
        return _Observing(self)

    def note_problem(self) -> None:
        if len(self.problems) < _MAX_PROBLEMS and (text := traceback.format_exc(limit=-3)) not in self.problems:
            self.problems.append(text)

    def note_unseen(self, kind: str, detail: str | None = None) -> None:
        """The run does something here that the recording does not show."""
        if self.active and (kind, detail) not in self.unseen and len(self.unseen) < _MAX_UNSEEN:
            self.unseen[kind, detail] = self.here()

    def open_block(self) -> list[Event] | None:
        """Collects this thread's events apart, so other threads cannot come between. Returns the block to go back to."""
        outer, self.block.events = self.block.events, []
        self._open_blocks.append(self.block.events)
        return outer

    def close_block(self, outer: list[Event] | None) -> list[Event]:
        events, self.block.events = self.block.events or [], outer
        self._open_blocks.pop()
        self.segments.current.nested_events += len(events)
        return events

    def cut(self, iteration: int | None) -> None:
        """Begins a segment, unless some thread is inside a block."""
        if self._open_blocks:
            return
        if not self.segments.current.has_backward:
            self.readings.settle()  # Any other has had its one wait.
        self.segments.cut(iteration)

    def mark(self, node: Node, stack: Stack | None = None, result: Any = None) -> int:
        number, segment = next(self.numbers), self.segments.current
        node.metadata[self.mark_key] = tuple.__new__(NodeMark, (number, stack, result, segment, segment.lifeline()))
        return number

    def node_id(self, node: Node) -> int:
        """0 for a node that no recorded op made, such as AccumulateGrad."""
        mark: NodeMark | None = node.metadata.get(self.mark_key)
        return 0 if mark is None else mark.id

    def edges_of(self, node: Node) -> list[tuple[int, type, int] | None]:
        return [None if to is None else (self.node_id(to), type(to), port) for to, port in node.next_functions]
