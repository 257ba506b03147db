"""The state that all observers share, and the rules for where an event goes."""

from __future__ import annotations

import contextlib
import itertools
import sys
import threading
import traceback
from collections import deque
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch

from .hooks import Hooks
from .names import ModuleName, Names
from .nodes import Node, NodeMark
from .shared_memory import SharedMemory
from .stacks import Stack, Stacks, error_chain, inward, outward
from .steps import MAX_EVENTS_IN_STEP, Event, Steps
from .switch import Tapping, native
from .tensors import Tensors, Tracked
from .values import Budget

if TYPE_CHECKING:
    from .backward import BackwardCall

_MAX_PROBLEMS = 8
_recorder_numbers = itertools.count()


class ThreadState(threading.local):
    block: list[Event] | None = None  # The events of the innermost open block.
    backward: BackwardCall | None = None
    saved_hooks = 0  # How many pairs of saved-tensor hooks are pushed.
    in_optimizer = False
    body: Body | None = None


class Recorder:
    def __init__(self, value_budget: int) -> None:
        self.active = True
        self.thread = ThreadState()
        self.budget = Budget(value_budget)
        self.steps = Steps(self.budget)
        self.stacks = Stacks(torch.nn.Module._call_impl.__code__)
        self.tensors = Tensors(self)
        self.names = Names(self.tensors)
        self.hooks = Hooks(self)
        self.shared_memory = SharedMemory(self)
        self.backward_calls: list[BackwardCall] = []  # The running ones, of all threads.
        self.numbers = itertools.count(1)  # For nodes, calls, regions and hooks.
        # Nodes may outlive a recording, and the next one must not take their marks for its own.
        self.mark_key = f"retrograde.{next(_recorder_numbers)}"
        self.step_is_over = False
        self.ending: dict[str, Any] = {"how": "finished"}
        self.problems: list[str] = []
        self.failed_in_autograd = False
        self._open_blocks: list[list[Event]] = []
        self._failures: deque[tuple[int, dict[str, Any], bool]] = deque(maxlen=64)

    def emit(self, event: Event) -> None:
        """Adds an event. A positive integer is the death of that tensor, a negative one that of a node."""
        if self.active:
            block = self.thread.block
            (self.steps.current.events if block is None else block).append(event)

    def here(self) -> Stack:
        return self.stacks.capture(sys._getframe(1))[0]

    def place(self, frame: FrameType) -> tuple[Stack, ModuleName | None]:
        stack, module_frame = self.stacks.capture(frame)
        return stack, None if module_frame is None else self.names.of_running_module(module_frame)

    def event(self, kind: str, **fields: Any) -> dict[str, Any]:
        """An event that happens at the caller's place, in the current grad mode."""
        stack, module = self.place(sys._getframe(1))
        mode = grad_mode()
        return {"e": kind, "stack": stack, "module": module, "mode": mode, **fields}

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
        outer, self.thread.block = self.thread.block, []
        self._open_blocks.append(self.thread.block)
        return outer

    def close_block(self, outer: list[Event] | None) -> list[Event]:
        events, self.thread.block = self.thread.block or [], outer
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

    def running_call(self) -> BackwardCall | None:
        """The recorded backward call that this thread works for."""
        call = self.thread.backward
        # Device threads run nodes for a call that another thread made.
        if call is None and self.backward_calls and isinstance(threading.current_thread(), threading._DummyThread):
            call = self.backward_calls[-1]
        return call if call is not None and call.is_recorded and self.active else None

    def body(self, kind: str, parameters: Any = (), **fields: Any) -> Body | None:
        """A block for Python code that the autograd engine is about to call, or None if that pass is not recorded."""
        call = self.running_call()
        return None if call is None else Body(self, call, kind, parameters, fields)

    def failure(self, error: BaseException, in_autograd: bool = False) -> dict[str, Any]:
        """Describes an error. Whether the program catches it is known only at the end."""
        described = {"type": type(error).__name__, "message": _message_of(error), "stack": self.stacks.of_error(error)}
        self._failures.append((id(error), described, in_autograd))
        return described

    def note_end(self, error: BaseException | None, variables: dict[str, Any] | None) -> None:
        with self.observing():
            frames = list(outward(sys._getframe()))[::-1]
            frames += [entry.tb_frame for entry in inward(error.__traceback__)] if error else []
            self.names.search(frames, variables)
        if error is None:
            return
        with self.observing():
            final = self.failure(error)
            how = "error" if isinstance(error, Exception) else "exit" if isinstance(error, SystemExit) else "interrupt"
            self.ending = {"how": how, "error": final}
            if how != "interrupt":
                self.note_uncaught(error)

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


def grad_mode() -> str:
    if native.is_inference_mode_enabled():
        return "inference"
    return "grad" if native.is_grad_enabled() else "no_grad"


def _reads_like_autograd(message: str) -> bool:
    """Autograd's errors in a forward pass are plain RuntimeErrors, and only their words tell them apart."""
    signs = ("requires grad", "require grad", "inplace", "in-place", "Inference tensors", "single memory location")
    return any(sign in message for sign in signs)


class Body:
    """A hook, a custom backward or a recomputation. The tap is off during a backward pass, except in these."""

    def __init__(
        self, recorder: Recorder, call: BackwardCall | None, kind: str, parameters: Any, fields: dict[str, Any]
    ) -> None:
        self._recorder = recorder
        self._call = call
        self._parameters = parameters
        self._shadowed: list[tuple[int, Tracked, Tracked]] = []
        self._tapping = Tapping(True)
        self.event: dict[str, Any] = {
            "e": kind,
            "started": len(call.order) if call else 0,
            "mode": grad_mode(),
            **fields,
        }

    def __enter__(self) -> Body:
        self._outer = self._recorder.open_block()
        self._outer_body, self._recorder.thread.body = self._recorder.thread.body, self
        with self._recorder.observing():
            self.event["stack"] = self._recorder.here()
            self.event["parameters"] = self.receive(self._parameters)
        self._parameters = None  # A reference to a gradient would keep AccumulateGrad from taking it over.
        self._tapping.__enter__()
        return self

    def receive(self, values: Any) -> list[dict[str, Any] | None]:
        """Gives tensors that the engine hands in an identity of their own, for the length of the body."""
        received: list[dict[str, Any] | None] = []
        for value in values:
            if not isinstance(value, torch.Tensor):
                received.append(None)
                continue
            tensors = self._recorder.tensors
            earlier = tensors.known.get(id(value))
            tracked = tensors.bind(value, self.event.get("stack"))
            if earlier is not None:
                tracked.name = earlier.name
                self._shadowed.append((id(value), earlier, tracked))
            received.append(tensors.describe(value, tracked))
        return received

    def returns(self, values: Any) -> None:
        with self._recorder.observing():
            self.event["results"] = self._recorder.tensors.use_all(values)

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._tapping.__exit__()
        recorder = self._recorder
        recorder.thread.body = self._outer_body
        if error is not None:
            self.event["error"] = recorder.failure(error)
        self.event["body"] = recorder.close_block(self._outer)
        siblings = self._call.events if self._call else recorder.steps.current.events
        siblings = siblings if self._outer is None else self._outer
        siblings.append(self.event)
        for key, earlier, tracked in reversed(self._shadowed):
            if recorder.tensors.known.get(key) is tracked:
                recorder.tensors.known[key] = earlier
                siblings.append(tracked.detach())
