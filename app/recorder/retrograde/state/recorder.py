"""The state that all observers share."""

from __future__ import annotations

import sys
import threading
from types import FrameType
from typing import Any

import torch

from ..pytorch.switch import Tapping, grad_mode
from ..source.stacks import Stack, inward, outward
from .log import EventLog
from .names import ModuleName, Names
from .shared_memory import SharedMemory
from .steps import Event
from .tensors import Tensors, Tracked


class BackwardCall:
    def __init__(self, is_recorded: bool) -> None:
        self.is_recorded = is_recorded
        self.events: list[Event] = []
        self.order: list[tuple[int, type]] = []
        self.non_finite: list[int] = []  # The positions in `order` of nodes that received a NaN or an infinity.
        self.node_gradients: list[dict[str, Any]] = []
        self.leaves: dict[int, torch.Tensor] = {}
        self.non_finite_leaves: set[int] = set()


class ThreadState(threading.local):
    backward: BackwardCall | None = None
    saved_hooks = 0  # How many pairs of saved-tensor hooks are pushed.
    in_optimizer = False
    body: Body | None = None


class Recorder(EventLog):
    """The log, with what is known of the tensors, names and backward calls that its events speak of."""

    def __init__(self, value_budget: int) -> None:
        super().__init__(value_budget)
        self.thread = ThreadState()
        self.tensors = Tensors(self)
        self.names = Names(self.tensors)
        self.shared_memory = SharedMemory(self, self.tensors)
        self.backward_calls: list[BackwardCall] = []  # The running ones, of all threads.
        self.ending: dict[str, Any] = {"how": "finished"}

    def place(self, frame: FrameType) -> tuple[Stack, ModuleName | None]:
        stack, module_frame = self.stacks.capture(frame)
        return stack, None if module_frame is None else self.names.of_running_module(module_frame)

    def event(self, kind: str, **fields: Any) -> dict[str, Any]:
        """An event that happens at the caller's place, in the current grad mode."""
        stack, module = self.place(sys._getframe(1))
        mode = grad_mode()
        return {"e": kind, "stack": stack, "module": module, "mode": mode, **fields}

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
