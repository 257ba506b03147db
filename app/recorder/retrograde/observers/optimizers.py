"""Records when an optimizer steps and which parameters it holds. It dispatches nothing for one without a gradient."""

from __future__ import annotations

import weakref
from typing import Any

from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ..pytorch.switch import is_recording
from ..state.recorder import Recorder
from ..state.tensors import read_grad


class OptimizerObserver:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.steps = 0
        # For each optimizer: its id, and the parameters that had a gradient at some step, which dropped segments
        # could no longer show.
        self._optimizers: weakref.WeakKeyDictionary[Optimizer, tuple[int, set[int]]] = weakref.WeakKeyDictionary()
        self._handles = [register_optimizer_step_pre_hook(self._before), register_optimizer_step_post_hook(self._after)]

    def stop(self) -> None:
        for handle in self._handles:
            handle.remove()

    def _before(self, optimizer: Optimizer, _args: Any, _kwargs: Any) -> None:
        recorder = self._recorder
        if not recorder.is_watching():
            return
        self.steps += 1
        stack = recorder.arrive()
        with recorder.observing():
            recorder.iterations.begin_update(stack)
        if not is_recording():
            return
        with recorder.observing():
            if optimizer not in self._optimizers:
                self._optimizers[optimizer] = next(recorder.numbers), set()
            number, trained = self._optimizers[optimizer]
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            held = [recorder.tensors.use(parameter) for parameter in parameters]
            has_gradient = {each.id for each, p in zip(held, parameters) if p.is_leaf and read_grad(p) is not None}
            resting = [tracked for tracked in held if tracked.id in trained and tracked.id not in has_gradient]
            trained |= has_gradient
            name = type(optimizer).__name__
            recorder.emit(recorder.event("step", optimizer=number, name=name, parameters=held, resting=resting))
            recorder.copies.thread.in_optimizer = True

    def _after(self, optimizer: Optimizer, _args: Any, _kwargs: Any) -> None:
        self._recorder.copies.thread.in_optimizer = False
        if is_recording() and optimizer in self._optimizers:
            self._recorder.emit({"e": "step_end", "optimizer": self._optimizers[optimizer][0]})
