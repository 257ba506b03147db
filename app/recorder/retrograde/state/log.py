"""The events of a run, and the rules for where each goes."""

from __future__ import annotations

import contextlib
import itertools
import sys
import threading
import traceback
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch

from ..pytorch.nodes import Node
from ..pytorch.switch import Tapping, native
from ..source.stacks import Stack, Stacks, error_chain
from .steps import MAX_EVENTS_IN_STEP, Event, Step, Steps
from .values import Budget

_MAX_PROBLEMS = 8
_log_numbers = itertools.count()


class _OpenBlock(threading.local):
    events: list[Event] | None = None  # Those of the thread's innermost open block.


class NodeMark:
    """Lies in a node's metadata to identify it. Nodes take no weak references, but this dies with its node."""

    __slots__ = ("_log", "_step", "id")

    def __init__(self, log: EventLog, number: int) -> None:
        self._log = log
        self._step: Step = log.steps.current
        self._step.live_nodes += 1
        self.id = number

    def __del__(self) -> None:
        self._step.live_nodes -= 1
        self._log.emit(-self.id)


class EventLog:
    def __init__(self, value_budget: int) -> None:
        self.active = True
        self.budget = Budget(value_budget)
        self.steps = Steps(self.budget)
        self.stacks = Stacks(torch.nn.Module._call_impl.__code__)
        self.numbers = itertools.count(1)  # For nodes, calls, regions and hooks.
        # Nodes may outlive a recording, and the next one must not take their marks for its own.
        self.mark_key = f"retrograde.{next(_log_numbers)}"
        self.step_is_over = False
        self.problems: list[str] = []
        self.failed_in_autograd = False
        self.block = _OpenBlock()
        self._open_blocks: list[list[Event]] = []
        self._failures: deque[tuple[int, dict[str, Any], bool]] = deque(maxlen=64)

    def emit(self, event: Event) -> None:
        """Adds an event. A positive integer is the death of that tensor, a negative one that of a node."""
        if self.active:
            block = self.block.events
            (self.steps.current.events if block is None else block).append(event)

    def here(self) -> Stack:
        return self.stacks.capture(sys._getframe(1))[0]

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        """For the recorder's own work: the run sees none of it, and a fault in it does not reach the run."""
        with Tapping(False), native.DisableTorchFunction():
            try:
                yield
            except Exception:
                self.note_problem()

    def note_problem(self) -> None:
        if len(self.problems) < _MAX_PROBLEMS and (text := traceback.format_exc(limit=-3)) not in self.problems:
            self.problems.append(text)

    def open_block(self) -> list[Event] | None:
        """Collects this thread's events apart, so other threads cannot come between. Returns the block to go back to."""
        outer, self.block.events = self.block.events, []
        self._open_blocks.append(self.block.events)
        return outer

    def close_block(self, outer: list[Event] | None) -> list[Event]:
        events, self.block.events = self.block.events or [], outer
        self._open_blocks.pop()
        self.steps.current.nested_events += len(events)
        return events

    def begin_forward(self) -> None:
        """Called before anything that builds a graph: the first such thing after a backward pass starts a step."""
        if self.step_is_over:
            self.cut()

    def limit_step(self) -> None:
        if len(self.steps.current.events) > MAX_EVENTS_IN_STEP:
            self.cut()

    def cut(self) -> None:
        if not self._open_blocks:
            self.step_is_over = False
            self.steps.cut()

    def mark(self, node: Node) -> int:
        mark = node.metadata[self.mark_key] = NodeMark(self, next(self.numbers))
        return mark.id

    def node_id(self, node: Node) -> int:
        """0 for a node that no recorded op made, such as AccumulateGrad."""
        mark = node.metadata.get(self.mark_key)
        return 0 if mark is None else int(mark.id)

    def edges_of(self, node: Node) -> list[tuple[int, type, int] | None]:
        return [None if to is None else (self.node_id(to), type(to), port) for to, port in node.next_functions]

    def failure(self, error: BaseException, in_autograd: bool = False) -> dict[str, Any]:
        """Describes an error. Whether the program catches it is known only at the end."""
        described = {"type": type(error).__name__, "message": _message_of(error), "stack": self.stacks.of_error(error)}
        self._failures.append((id(error), described, in_autograd))
        return described

    def note_uncaught(self, error: BaseException) -> None:
        """Marks the events that raised this error, or one that led to it, as the end of the run."""
        with self.observing():
            chain = {(id(each), _message_of(each)) for each in error_chain(error)}
            for key, described, in_autograd in list(self._failures):
                if (key, described["message"]) in chain:
                    described["fatal"] = True
                    self.failed_in_autograd |= in_autograd or _reads_like_autograd(described["message"])


def _message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _reads_like_autograd(message: str) -> bool:
    """Autograd's errors in a forward pass are plain RuntimeErrors, and only their words tell them apart."""
    signs = ("requires grad", "require grad", "inplace", "in-place", "Inference tensors", "single memory location")
    return any(sign in message for sign in signs)
