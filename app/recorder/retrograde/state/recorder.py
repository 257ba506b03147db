"""The state that all observers share."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Hashable
from types import FrameType
from typing import Any

import torch

from ..pytorch.switch import Tapping, grad_mode, is_symbolic, native
from ..source.files import Sources
from ..source.secrets import Secrets
from ..source.stacks import Stack, inward, outward
from .ending import Ending
from .events import Event
from .iterations import Iterations
from .job import JobLog
from .log import EventLog
from .names import ModuleName, Names
from .raw_memory import RawMemory
from .regions import Notice
from .shared_memory import SharedMemory
from .tensors import Tensors
from .tracked import Tracked


class BackwardCall:
    def __init__(self, outer: BackwardCall | None) -> None:
        self.is_recorded = False
        self.task = -1  # The engine's id for it, which is known once a call is made inside it.
        self.lock = threading.Lock()  # Each device has a thread that runs nodes.
        self.outer = outer if outer is not None and outer.is_recorded else None
        self.events: list[Event] = []
        self.events_before: list[Event] = []  # What the pass has shown that the replay needs before it.
        self.order: list[tuple[int, type]] = []
        self.places: list[Stack | None] = []  # Where each of those nodes was made.
        # The flags of gradients that were not finite, by the position in `order` of the node, and by its edge.
        self.received: dict[int, int] = {}
        self.sent: dict[tuple[int, int], int] = {}
        self.root_flag = 0
        self.leaf_flags: dict[int, int] = {} if self.outer is None else self.outer.leaf_flags  # By the leaf's id.
        self.node_gradients: list[dict[str, Any]] = []
        self.leaves: dict[int, torch.Tensor] = {}


class ThreadState(threading.local):
    backward: BackwardCall | None = None
    saved_hooks = 0  # How many pairs of saved-tensor hooks are pushed.
    body: Body | None = None
    aside = 0  # How many calls are running that the recorder stands aside for.


class Recorder(EventLog):
    """The log, with what is known of the tensors, names, iterations and backward calls that its events speak of."""

    def __init__(self, value_budget: int, sources: Sources, secrets: Secrets, limit: range | None) -> None:
        super().__init__(value_budget, sources)
        self.thread = ThreadState()
        self.secrets = secrets
        self.job = JobLog()
        self.notices: list[Notice] = []
        self.tensors = Tensors(self)
        self.copies = self.tensors.copies
        self.names = Names(self.tensors)
        self.shared_memory = SharedMemory(self, self.tensors)
        self.raw_memory = RawMemory(self, self.tensors)
        self.iterations = Iterations(self, limit)
        self.ending = Ending(self, self.tensors, secrets)
        self.backward_calls: list[BackwardCall] = []  # The running ones, of all threads.
        self.has_trained = False
        self.scaled = False  # A GradScaler has scaled a loss since the last backward call.
        # Called after an outermost backward call, with whether it has left something that is worth saving soon.
        self.after_backward: Callable[[bool], None] = lambda _: None

    def is_watching(self) -> bool:
        """Whether this is the run's own training, whether or not its ops are being recorded."""
        return self.active and not self.thread.aside and not is_symbolic()

    def has_ops(self) -> bool:
        """Whether the program has got as far as to use PyTorch."""
        first = self.segments.current
        return first.number > 0 or first.has_backward or bool(first.events)

    def arrive(self) -> Stack:
        """The caller's place. The boundaries of iterations are moved on to it."""
        stack = self.stacks.capture(sys._getframe(1))[0]
        if self.thread.backward is None:
            with self.observing():
                self.iterations.arrive(stack)
        return stack

    def keep(self, key: Hashable) -> None:
        """Keeps the ops of this iteration and the one before, the first time that a key is given."""
        self.segments.pin(key)

    def failure(self, error: BaseException, in_autograd: bool = False) -> dict[str, Any]:
        described = self.ending.describe(error, in_autograd)
        if in_autograd and isinstance(error, Exception) and self.segments.pin(described["stack"]):
            with self.observing():
                self.copies.capture()
        return described

    def place(self, frame: FrameType) -> tuple[Stack, ModuleName | None]:
        """Where the run is. A new iteration may begin here, so call it before any tensor is used."""
        stack, module_frame = self.stacks.capture(frame)
        if stack is not self.iterations.last_stack:
            self.iterations.arrive(stack)
        return stack, None if module_frame is None else self.names.of_running_module(module_frame)

    def event(self, kind: str, **fields: Any) -> dict[str, Any]:
        """An event that happens at the caller's place, in the current grad mode."""
        stack, module = self.place(sys._getframe(1))
        mode = grad_mode()
        return {"e": kind, "stack": stack, "module": module, "mode": mode, **fields}

    def enclosing_call(self) -> BackwardCall | None:
        """The backward call that this thread works for. A device's thread works for any that has nodes there."""
        calls, own = self.backward_calls, self.thread.backward
        if not calls or (own is not None and len(calls) == 1):
            return own
        task = native._current_graph_task_id()
        if task < 0:
            return own
        known = next((call for call in reversed(calls) if call.task == task), None)
        return known or own or calls[-1]

    def running_call(self) -> BackwardCall | None:
        """The same, if that call is being recorded."""
        call = self.enclosing_call()
        return call if call is not None and call.is_recorded and self.active else None

    def body(self, kind: str, parameters: Any = (), **fields: Any) -> Body | None:
        """A block for Python code that the autograd engine is about to call, or None if that pass is not recorded."""
        call = self.running_call()
        return None if call is None else Body(self, call, kind, parameters, fields)

    def note_end(self, error: BaseException | None, variables: dict[str, Any] | None) -> None:
        with self.observing():
            frames = list(outward(sys._getframe(1)))[::-1]
            frames += [entry.tb_frame for entry in inward(error.__traceback__)] if error else []
            self.names.search(frames, variables)
        if error is not None:
            with self.observing():
                self.ending.note_error(error)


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
            self._recorder.raw_memory.check_all()
            self.event["results"] = self._recorder.tensors.use_all(values)

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._tapping.__exit__()
        recorder = self._recorder
        recorder.thread.body = self._outer_body
        if recorder.raw_memory.thread.exposed:
            with recorder.observing():
                recorder.raw_memory.check_all()
        if error is not None:
            self.event["error"] = recorder.failure(error)
        self.event["body"] = recorder.close_block(self._outer)
        siblings = self._call.events if self._call else recorder.segments.current.events
        siblings = siblings if self._outer is None else self._outer
        siblings.append(self.event)
        for key, earlier, tracked in reversed(self._shadowed):
            if recorder.tensors.known.get(key) is tracked:
                recorder.tensors.known[key] = earlier
                siblings.append(tracked.detach())
