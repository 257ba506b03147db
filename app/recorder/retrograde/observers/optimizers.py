"""Records when an optimizer steps and which parameters it holds. It dispatches nothing for one without a gradient.

A step of one of PyTorch's optimizers is many more ops than a forward pass. For a model whose values are not kept at
every iteration, a step that repeats an earlier one runs with the tap off, and is recorded as its writes alone.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable
from threading import get_ident
from typing import Any

import torch
from torch.optim.optimizer import Optimizer

from ..pytorch.patches import Patches
from ..pytorch.steps import Step, Steps
from ..pytorch.switch import is_recording, set_tapping
from ..pytorch.tap import TAP
from ..source.stacks import Stack
from ..state.recorder import Recorder
from ..state.tensors import read_grad
from ..state.tracked import Tracked, version_of

_FULL_STEPS = 1  # At one place, with the same parameters.
_MAX_STEPS_KNOWN = 256


class _History:
    def __init__(self, number: int) -> None:
        self.number = number
        self.trained: set[int] = set()  # Those that had a gradient at some step, which dropped segments cannot show.
        self.steps: Counter[tuple[Stack, frozenset[int]]] = Counter()
        # While a step runs with the tap off: where, and each parameter with its version.
        self.untapped: tuple[Stack, list[tuple[torch.Tensor, Tracked, int]]] | None = None


def _can_run_untapped(step: Step) -> bool:
    """It must only write to parameters. A compiled one is a single event as it is."""
    optimizer = step.optimizer
    is_stock = type(optimizer).__module__.startswith("torch.optim.") and not step.arguments and not step.is_compiled
    has_hooks = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    return is_stock and not has_hooks and not optimizer.defaults.get("differentiable")


class OptimizerObserver:
    def __init__(self, recorder: Recorder, patches: Patches, steps: Steps) -> None:
        self._recorder = recorder
        for owner in (Optimizer, torch.nn.Module):
            patches.wrap(owner, "zero_grad", self._zero_grad)
        self.steps = 0
        self._untapped_thread: int | None = None
        self._optimizers: weakref.WeakKeyDictionary[Optimizer, _History] = weakref.WeakKeyDictionary()
        steps.before.append(self._before)
        steps.after.append(self._after)

    def _before(self, step: Step) -> None:
        recorder, optimizer = self._recorder, step.optimizer
        if not recorder.is_watching():
            return
        self.steps += 1
        stack = recorder.arrive()
        with recorder.observing():
            recorder.iterations.begin_update(stack)
        if not is_recording():
            return
        is_untapped = False
        with recorder.observing():
            if optimizer not in self._optimizers:
                self._optimizers[optimizer] = _History(next(recorder.numbers))
            is_untapped = self._describe(optimizer, stack) and _can_run_untapped(step)
            if not is_untapped:
                self._optimizers[optimizer].untapped = None
            recorder.copies.thread.in_optimizer = True
        if is_untapped:
            self._untapped_thread = get_ident()
            set_tapping(False)

    def _resume(self) -> None:
        if self._untapped_thread == get_ident():
            self._untapped_thread = None
            set_tapping(TAP.listener is not None)

    def _zero_grad(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """A step that raises never gets to its second hook. A program that goes on from there clears the gradients."""
        self._resume()
        self._recorder.copies.thread.in_optimizer = False
        return original(*args, **kwargs)

    def _describe(self, optimizer: Optimizer, stack: Stack) -> bool:
        """Returns whether the step's ops would show nothing new."""
        recorder = self._recorder
        history = self._optimizers[optimizer]
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        held = [(parameter, recorder.tensors.use(parameter)) for parameter in parameters]
        stepped = [(each, tracked) for each, tracked in held if each.is_leaf and read_grad(each) is not None]
        has_gradient = frozenset(tracked.id for _, tracked in stepped)
        resting = [each for _, each in held if each.id in history.trained and each.id not in has_gradient]
        history.trained |= has_gradient
        fields = {"name": type(optimizer).__name__, "parameters": [tracked for _, tracked in held], "resting": resting}
        recorder.emit(recorder.event("step", optimizer=history.number, **fields))
        if len(history.steps) < _MAX_STEPS_KNOWN or (stack, has_gradient) in history.steps:
            history.steps[stack, has_gradient] += 1
        history.untapped = stack, [(each, tracked, version_of(each) or 0) for each, tracked in stepped]
        return history.steps[stack, has_gradient] > _FULL_STEPS and not recorder.segments.current.copies_all

    def _after(self, step: Step) -> None:
        recorder, optimizer = self._recorder, step.optimizer
        recorder.copies.thread.in_optimizer = False
        history = self._optimizers.get(optimizer)
        if history is not None and history.untapped is not None:
            (stack, stepped), history.untapped = history.untapped, None
            with recorder.observing():
                self._describe_writes(optimizer, stack, stepped)
            self._resume()
        if history is not None and is_recording():
            recorder.emit({"e": "step_end", "optimizer": history.number})

    def _describe_writes(
        self, optimizer: Optimizer, stack: Stack, stepped: list[tuple[torch.Tensor, Tracked, int]]
    ) -> None:
        """One op for each time that versions moved. A fused step writes and moves none."""
        tensors = self._recorder.tensors
        writes = []
        for parameter, tracked, before in stepped:
            tracked.note_write(self._recorder.segments.current)
            writes.append((tensors.describe(parameter, tracked), before))
            for state in optimizer.state.get(parameter, {}).values():
                tensors.forget(state)  # The replay cannot know their versions.
        rounds = max((described["version"] - before for described, before in writes), default=0)
        for done in range(max(rounds, 1) if writes else 0):
            written = [(each, before) for each, before in writes if not done or before + done < each["version"]]
            self._recorder.emit(
                {
                    "e": "op",
                    "op": f"{type(optimizer).__name__}.step",
                    "stack": stack,
                    "mode": "no_grad",
                    "args": [[{"tensor": each["tensor"]} for each, _ in written]],
                    "versions": [before + done for _, before in written],
                    "writes": [0],
                    "outputs": [],
                    "written": [
                        {**each, "version": min(before + done + 1, each["version"])} for each, before in written
                    ],
                }
            )
