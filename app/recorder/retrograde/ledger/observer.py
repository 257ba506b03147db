"""Tells the ledger's book what the program does with its gradients, whether or not its ops are being recorded."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer

from ..pytorch.nodes import Node
from ..pytorch.patches import Patches, forget_cached_descriptors
from ..pytorch.steps import Step, Steps
from ..source.stacks import Stack
from ..state.recorder import Recorder
from .accesses import Accesses, Purpose, clip_caller, clip_threshold
from .book import Book, as_float, is_in_backward
from .entries import Json


class LedgerObserver:
    def __init__(self, recorder: Recorder, patches: Patches, steps: Steps) -> None:
        self._recorder = recorder
        self._book = Book(recorder)
        self._accesses = Accesses()
        self._clearing = 0  # How many calls of zero_grad() are running.
        self._places: dict[tuple[int, ...], Stack] = {}
        self._step_stacks: dict[int, Stack] = {}
        self._grad: Any = vars(Tensor)["grad"]
        patches.replace(Tensor, "grad", property(self._get_grad, self._set_grad, self._delete_grad))
        forget_cached_descriptors()
        patches.wrap(torch.nn.Parameter, "__new__", self._make_parameter)
        patches.wrap(torch.nn.Module, "zero_grad", self._zero_grad)
        patches.wrap(Optimizer, "zero_grad", self._zero_grad)
        patches.wrap(Optimizer, "add_param_group", self._add_group)
        patches.wrap(torch.amp.GradScaler, "scale", self._scale)
        patches.wrap(torch.amp.GradScaler, "unscale_", self._unscale)
        patches.wrap(torch.amp.GradScaler, "step", self._scaler_step)
        patches.wrap(torch.utils, "swap_tensors", self._swap)
        steps.before.append(self._before_step)
        steps.after.append(self._after_step)
        recorder.names.on_named = self._book.entries.note_owner
        recorder.iterations.listeners.append(self)

    def stop(self) -> None:
        with self._book.working():
            self._book.write_rows(waits=False)
            # Weak references would make swap_tensors raise for ever.
            for leaf in list(self._book.entries.leaves.values()):
                if (tensor := leaf.tensor()) is not None:
                    self._book.entries.detach(tensor)

    def drain(self) -> list[Json]:
        """The lines that are ready for the file. Any thread may call it."""
        lines = self._book.lines
        return [lines.popleft() for _ in range(len(lines))]

    def backward_begins(
        self, roots: list[Any], nodes: list[Node], leaves: list[Tensor], accumulates: bool, stack: Stack
    ) -> None:
        self._places.clear()
        if accumulates:
            with self._book.working():
                self._book.backward_begins(roots, nodes, leaves, stack)

    def backward_ended(self, _roots: list[Any], leaves: list[Tensor], accumulates: bool, stack: Stack) -> None:
        if accumulates:
            with self._book.working():
                self._book.backward_ends(leaves, stack)

    def iteration_ended(self, number: int | None) -> None:
        self._places.clear()
        with self._book.working():
            self._book.close_row(number)

    def clipped(self, stack: Stack, parameters: set[int], threshold: float | None) -> None:
        """For compiled code, which does not ask for `.grad` as it runs. The parameters come as their ids."""
        with self._book.working():
            for leaf in map(self._book.entries.leaves.get, parameters):
                if leaf is not None and leaf.number is not None:
                    self._book.accessed("clipped", leaf, stack).value = threshold

    def _place(self, frame: FrameType) -> Stack:
        """A loop over a thousand parameters asks for one stack a thousand times."""
        key = id(frame), id(frame.f_code), frame.f_lasti, frame.f_back.f_lasti if frame.f_back else 0
        stack = self._places.get(key)
        if stack is None:
            if len(self._places) > 256:
                self._places.clear()
            stack = self._places[key] = self._recorder.stacks.capture(frame)[0]
        return stack

    def _get_grad(self, tensor: Tensor) -> Any:
        gradient = self._grad.fget(tensor)
        frame = sys._getframe().f_back
        if self._clearing or frame is None:
            return gradient
        try:
            purpose = self._accesses.purpose(frame)
            if purpose is not Purpose.NOTHING and self._recorder.is_watching():
                with self._book.lock:
                    self._note_access(purpose, tensor, gradient is not None, frame)
        except Exception:
            self._recorder.note_problem()
        return gradient

    def _note_access(self, purpose: Purpose, tensor: Tensor, has_gradient: bool, frame: FrameType) -> None:
        book = self._book
        leaf = book.entries.leaves.get(id(tensor))
        if leaf is not None and leaf.number is None:
            leaf = None
        if purpose is Purpose.CLIP and leaf is not None:
            if has_gradient and is_in_backward() and not leaf.is_measured:
                with book.working():
                    book.measure([leaf])
            act = book.accessed("clipped", leaf, self._place(clip_caller(frame)))
            if len(act.leaves) == 1:
                with book.working():
                    act.value = as_float(clip_threshold(frame))
        elif purpose is Purpose.CLEAR and leaf is not None:
            book.accessed("cleared", leaf, self._place(frame))
        elif purpose is Purpose.READ and has_gradient and (leaf is None or not leaf.is_stepping):
            book.accessed("read", leaf, self._place(frame))

    def _set_grad(self, tensor: Tensor, value: Any) -> None:
        self._grad.fset(tensor, value)
        self._note_assignment(tensor, value, sys._getframe().f_back)

    def _delete_grad(self, tensor: Tensor) -> None:
        self._grad.fdel(tensor)
        self._note_assignment(tensor, None, sys._getframe().f_back)

    def _note_assignment(self, tensor: Tensor, value: Any, frame: FrameType | None) -> None:
        leaf = self._book.entries.leaves.get(id(tensor))
        if self._clearing or leaf is None or leaf.number is None or frame is None or not self._recorder.is_watching():
            return
        with self._book.lock:
            self._book.accessed("cleared" if value is None else "assigned", leaf, self._place(frame))

    def _make_parameter(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        parameter = original(*args, **kwargs)
        if self._recorder.is_watching():
            with self._book.working():
                stack = self._recorder.here()
                leaf = self._book.entries.add(parameter, stack, is_newborn=True)
                leaf.is_copy = bool(stack.frames) and stack.frames[-1].code.co_name == "__deepcopy__"
        return parameter

    def _add_group(self, original: Callable[..., Any], optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
        result = original(optimizer, *args, **kwargs)
        if self._recorder.is_watching():
            with self._book.working():
                self._book.hold(optimizer, self._recorder.here(), is_new=True)
        return result

    def _zero_grad(self, original: Callable[..., Any], owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._recorder.is_watching():
            with self._recorder.observing():
                stack = self._recorder.arrive()
                with self._book.working():
                    if isinstance(owner, Optimizer):
                        self._book.cleared([p for group in owner.param_groups for p in group["params"]], stack, owner)
                    else:
                        self._book.cleared(owner.parameters(), stack, None)
        self._clearing += 1
        try:
            return original(owner, *args, **kwargs)
        finally:
            self._clearing -= 1

    def _before_step(self, step: Step) -> None:
        if not self._recorder.is_watching():
            return
        self._places.clear()
        with self._recorder.observing():
            stack = self._step_stacks[id(step.optimizer)] = self._recorder.arrive()
            with self._book.working():
                self._book.step_begins(step.optimizer, stack, has_closure=step.has_closure)

    def _after_step(self, step: Step) -> None:
        stack = self._step_stacks.pop(id(step.optimizer), None)
        if stack is not None:
            with self._book.working():
                self._book.step_ends(step.optimizer, stack, has_closure=step.has_closure)

    def _scale(self, original: Callable[..., Any], scaler: Any, /, *args: Any, **kwargs: Any) -> Any:
        scaled = original(scaler, *args, **kwargs)
        if self._recorder.is_watching() and scaler.is_enabled():
            with self._book.working():
                self._book.note_scaling([*args, *kwargs.values()][0], scaled, scaler._get_scale_async())
        return scaled

    def _unscale(self, original: Callable[..., Any], scaler: Any, /, optimizer: Any) -> Any:
        result = original(scaler, optimizer)
        if self._recorder.is_watching() and scaler.is_enabled():
            with self._book.working():
                self._book.unscaled(optimizer, self._recorder.here())
        return result

    def _scaler_step(
        self, original: Callable[..., Any], scaler: Any, /, optimizer: Any, *args: Any, **kwargs: Any
    ) -> Any:
        steps = self._book.steps
        result = original(scaler, optimizer, *args, **kwargs)
        if self._book.steps == steps and self._recorder.is_watching() and isinstance(optimizer, Optimizer):
            with self._book.working():
                self._book.skipped(optimizer, self._recorder.here())
        return result

    def _swap(self, original: Callable[..., Any], first: Tensor, second: Tensor) -> Any:
        """Swapping refuses tensors that have weak references. A leaf stays with its Python object."""
        entries = self._book.entries
        detached = [(entries.detach(tensor), tensor) for tensor in (first, second)]
        try:
            return original(first, second)
        finally:
            for leaf, tensor in detached:
                if leaf is not None:
                    entries.attach(leaf, tensor)
