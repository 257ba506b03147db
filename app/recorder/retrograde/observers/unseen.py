"""Notes what the recording does not show, and stands aside where the tap would change the run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch._vmap_internals
import torch.autograd.forward_ad
import torch.jit._trace

from ..pytorch.patches import Patches
from ..pytorch.switch import Tapping, native
from ..pytorch.tap import TAP
from ..state.recorder import Recorder

# The tracer must get a Python number as the dispatcher has it, which a kernel in Python cannot pass on.
_TRACING = ("_create_function_from_trace", "_create_function_from_trace_with_dict", "_create_graph_by_tracing")


class UnseenObserver:
    def __init__(self, recorder: Recorder, patches: Patches) -> None:
        self._recorder = recorder
        TAP.on_transform = functools.partial(recorder.note_unseen, "function_transform")
        trace = functools.partial(self._stand_aside, "jit_trace", None)
        for name in _TRACING:
            patches.wrap(native, name, trace)
        for name in ("_create_method_from_trace", "_create_method_from_trace_with_dict"):
            patches.wrap(native.ScriptModule, name, trace)
        patches.wrap(torch._vmap_internals, "_vmap", self._batch)
        patches.wrap(torch.autograd.forward_ad, "enter_dual_level", self._enter_forward_mode)
        patches.wrap(torch.cuda.CUDAGraph, "replay", self._replay_graph)

    def _stand_aside(
        self, kind: str, detail: str | None, call: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        self._recorder.note_unseen(kind, detail)
        self._recorder.thread.aside += 1
        try:
            with Tapping(False):
                return call(*args, **kwargs)
        finally:
            self._recorder.thread.aside -= 1

    def _batch(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`is_grads_batched` and `vectorize` use an older vmap, whose tensors have no memory."""
        batched = original(*args, **kwargs)
        return functools.partial(self._stand_aside, "function_transform", "batched gradients", batched)

    def _enter_forward_mode(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._recorder.note_unseen("forward_mode")
        return original(*args, **kwargs)

    def _replay_graph(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """It may write to any memory on the device."""
        with self._recorder.observing():
            self._recorder.note_unseen("cuda_graph")
            for tracked in list(self._recorder.tensors.known.values()):
                if (tensor := tracked.tensor()) is not None and tensor.is_cuda:
                    tracked.lose_values()
        return original(*args, **kwargs)
