"""The per-thread switch of the tap.

The tap is a kernel on a dispatch key above autograd and autocast that PyTorch reserves for its own tests. Unlike a
TorchDispatchMode it leaves version counters, node types and numerics as they are. The key being included in a thread
also tells every other observer that this thread is being recorded, and is not inside a call that is recorded whole.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

# PyTorch's private functions, many of which have no type stubs.
native: Any = torch._C

KEY_NAME = "TESTING_ONLY_GenericMode"
KEY = native._parse_dispatch_key(KEY_NAME)

is_tapping: Callable[[], bool] = functools.partial(native._dispatch_tls_is_dispatch_key_included, KEY)
set_tapping: Callable[[bool], None] = functools.partial(native._dispatch_tls_set_dispatch_key_included, KEY)

_TRACING_MODES = [native._TorchDispatchModeKey.FAKE, native._TorchDispatchModeKey.PROXY]


def is_symbolic() -> bool:
    """Whether ops now run for a tracer or under torch.func, whose tensors are stand-ins that must be left alone."""
    if native._are_functorch_transforms_active() or native._is_tracing():
        return True
    return bool(native._len_torch_dispatch_stack()) and any(map(native._get_dispatch_mode, _TRACING_MODES))


def is_recording() -> bool:
    return is_tapping() and not is_symbolic()


def grad_mode() -> str:
    if native.is_inference_mode_enabled():
        return "inference"
    return "grad" if native.is_grad_enabled() else "no_grad"


class Tapping:
    """Sets the switch for the length of a `with` statement."""

    __slots__ = ("_before", "_on")

    def __init__(self, on: bool) -> None:
        self._on = on

    def __enter__(self) -> None:
        self._before = is_tapping()
        set_tapping(self._on)

    def __exit__(self, *_: object) -> None:
        set_tapping(self._before)
