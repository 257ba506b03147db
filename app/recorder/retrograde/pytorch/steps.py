"""Tells when an optimizer's step begins and ends, whether or not it is compiled.

Dynamo traces the step's hooks away. But each of PyTorch's optimizers has a graph break round the body of its step, so
the call of that body is still made by Python, and is watched there.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CellType
from typing import Any

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .switch import native


@dataclass
class Step:
    optimizer: Optimizer
    arguments: tuple[Any, ...]  # Without the optimizer.
    is_compiled: bool

    @property
    def has_closure(self) -> bool:
        return any(map(callable, self.arguments))


def _step_bodies() -> Iterator[CellType]:
    """The variables through which the wrappers that break the graph reach what they wrap."""
    for kind in vars(torch.optim).values():
        step = vars(kind).get("step") if isinstance(kind, type) else None
        while step is not None:
            code = getattr(step, "__code__", None)
            if code is not None and code.co_name == "_use_grad" and code.co_freevars == ("func",):
                yield step.__closure__[0]
            step = getattr(step, "__wrapped__", None)


class Steps:
    def __init__(self) -> None:
        self.before: list[Callable[[Step], None]] = []
        self.after: list[Callable[[Step], None]] = []
        self._hooked: weakref.WeakSet[Optimizer] = weakref.WeakSet()  # Those that are between their two hooks.
        self._handles = [register_optimizer_step_pre_hook(self._begin), register_optimizer_step_post_hook(self._end)]
        self._bodies = [(cell, cell.cell_contents) for cell in _step_bodies()]
        for cell, body in self._bodies:
            cell.cell_contents = functools.partial(self._run_body, body)

    def stop(self) -> None:
        for handle in self._handles:
            handle.remove()
        for cell, body in reversed(self._bodies):
            cell.cell_contents = body

    def _begin(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if not torch.compiler.is_compiling():
            self._hooked.add(optimizer)
            _tell(self.before, optimizer, args[1:], kwargs)

    def _end(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if not torch.compiler.is_compiling():
            self._hooked.discard(optimizer)
            _tell(self.after, optimizer, args[1:], kwargs)

    def _run_body(self, body: Callable[..., Any], optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
        if optimizer in self._hooked:
            return body(optimizer, *args, **kwargs)
        _tell(self.before, optimizer, args, kwargs)
        result = body(optimizer, *args, **kwargs)
        _tell(self.after, optimizer, args, kwargs)
        return result


def _tell(listeners: list[Callable[[Step], None]], optimizer: Optimizer, args: Any, kwargs: Any) -> None:
    """Where Dynamo gives up on the frame round the step, the hooks do run, and the step is compiled all the same."""
    set_eval_frame = native._dynamo.eval_frame.set_eval_frame
    dynamo = set_eval_frame(None)
    try:
        step = Step(optimizer, (*args, *kwargs.values()), is_compiled=dynamo is not None)
        for listener in listeners:
            listener(step)
    finally:
        set_eval_frame(dynamo)
