"""The per-thread switch of the tap.

The tap is a kernel on a dispatch key above autograd and autocast that PyTorch reserves for its own tests. Unlike a
TorchDispatchMode it leaves version counters, node types and numerics as they are. The key being included in a thread
also tells every other observer that this thread is being recorded, and is not inside a call that is recorded whole.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch

# PyTorch's private functions, many of which have no type stubs.
native: Any = torch._C

KEY_NAME = "TESTING_ONLY_GenericMode"
KEY = native._parse_dispatch_key(KEY_NAME)

is_tapping: Callable[[], bool] = functools.partial(native._dispatch_tls_is_dispatch_key_included, KEY)
set_tapping: Callable[[bool], None] = functools.partial(native._dispatch_tls_set_dispatch_key_included, KEY)

_are_transforms_active = native._are_functorch_transforms_active
_is_tracing = native._is_tracing
_count_modes = native._len_torch_dispatch_stack
_TRACING_MODES = [native._TorchDispatchModeKey.FAKE, native._TorchDispatchModeKey.PROXY]


def is_symbolic() -> bool:
    """Whether ops now run for a tracer or under torch.func, whose tensors are stand-ins that must be left alone."""
    if _are_transforms_active() or _is_tracing():
        return True
    return bool(_count_modes()) and any(map(native._get_dispatch_mode, _TRACING_MODES))


is_profiling: Callable[[], bool] = native._autograd._profiler_enabled
show_to_profiler: Callable[[bool], None] = native._autograd._enable_record_function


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


class Unseen:
    """Hides the ops of a `with` statement from the tap, from torch functions and from PyTorch's profiler."""

    __slots__ = ("_functions", "_was_profiling", "_was_tapping")

    def __enter__(self) -> None:
        self._was_tapping = is_tapping()
        set_tapping(False)
        self._was_profiling = is_profiling() and not _HIDDEN.from_profiler
        if self._was_profiling:
            _HIDDEN.from_profiler = True
            show_to_profiler(False)
        self._functions = native.DisableTorchFunction()
        self._functions.__enter__()

    def __exit__(self, *failure: Any) -> Any:
        self._functions.__exit__(*failure)
        if self._was_profiling:
            _HIDDEN.from_profiler = False
            show_to_profiler(True)
        set_tapping(self._was_tapping)


class _Hidden(threading.local):
    from_profiler = False  # PyTorch has no way to ask.


_HIDDEN = _Hidden()


def seen_by_profiler(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls the run's own op from inside Unseen."""
    _HIDDEN.from_profiler = False
    show_to_profiler(True)
    try:
        return function(*args, **kwargs)
    finally:
        _HIDDEN.from_profiler = True
        show_to_profiler(False)
