"""Wraps the hooks that Python code hangs on tensors and nodes, so that their bodies are recorded."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..pytorch.nodes import AccumulateGrad
from ..pytorch.switch import native
from ..state.recorder import Recorder
from ..state.segment import EndedHook


class Hook:
    """Stands in for a hook. `kind` is tensor, accumulated, node or callback."""

    def __init__(self, recorder: Recorder, kind: str, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function
        self._recorder = recorder
        self._kind = kind
        self.id = next(recorder.numbers)
        self._born = recorder.segments.current

    def __getattr__(self, name: str) -> Any:
        if name == "__wrapped__":
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __call__(self, *args: Any) -> Any:
        recorder = self._recorder
        if self._kind == "tensor":
            body = recorder.body("hook", args, hook=self.id)
        elif self._kind == "node":
            node = native._current_autograd_node()
            when = "before_node" if len(args) == 1 else "after_node"
            gradients = [gradient for group in args for gradient in group]
            leaf = recorder.tensors.known.get(id(node.variable)) if type(node) is AccumulateGrad else None
            number = recorder.node_id(node) if node else 0
            body = recorder.body(when, gradients, hook=self.id, node=number, tensor=leaf)
            del gradients
        else:
            leaf = recorder.tensors.known.get(id(args[0])) if args else None
            body = recorder.body(self._kind, hook=self.id, tensor=leaf)
        if body is None:
            return self.__wrapped__(*args)
        with body:
            result = self.__wrapped__(*args)
            if result is not None and self._kind in ("tensor", "node"):
                body.returns(result if isinstance(result, tuple) else [result])
            return result

    def __del__(self) -> None:
        if self._kind == "tensor":
            self._recorder.emit({"e": "remove_hook", "hook": self.id})
            if self._recorder.active and self._born is not self._recorder.segments.current:
                self._recorder.segments.current.ended.append(EndedHook(self.id, self._born))

    def is_from(self, recorder: Recorder) -> bool:
        return self._recorder is recorder


class HookObserver:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        recorder.tensors.adopt_hooks = self._adopt_all

    def wrap(self, kind: str, function: Callable[..., Any]) -> Hook:
        return Hook(self._recorder, kind, function.__wrapped__ if isinstance(function, Hook) else function)

    def _adopt_all(self, leaf: torch.Tensor) -> list[int] | None:
        """The ids of a leaf's gradient hooks. Those from before the recording are wrapped now."""
        if leaf._post_accumulate_grad_hooks:
            self._adopt("accumulated", leaf._post_accumulate_grad_hooks)
        return self._adopt("tensor", leaf._backward_hooks) if leaf._backward_hooks else None

    def _adopt(self, kind: str, hooks: Any) -> list[int]:
        for key, hook in list(hooks.items()):
            if not isinstance(hook, Hook) or not hook.is_from(self._recorder):
                hooks[key] = self.wrap(kind, hook)
        return [hook.id for hook in hooks.values()]
