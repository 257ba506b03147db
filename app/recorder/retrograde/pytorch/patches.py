"""Replaces attributes of PyTorch's classes and modules, reversibly."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

import torch

_INHERITED = object()


class Patches:
    def __init__(self) -> None:
        self._entries: list[tuple[object, str, object, object]] = []
        self._suspensions = 0
        self._lock = threading.RLock()

    def replace(self, owner: object, name: str, replacement: object) -> None:
        with self._lock:
            self._entries.append((owner, name, vars(owner).get(name, _INHERITED), replacement))
            if not self._suspensions:
                setattr(owner, name, replacement)

    def wrap(self, owner: object, name: str, observer: Callable[..., Any]) -> None:
        """Sends calls of a function or method to `observer(original, *args, **kwargs)`."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return observer(original, *args, **kwargs)

        is_static = isinstance(inspect.getattr_static(owner, name), staticmethod) or name == "__new__"
        self.replace(owner, name, staticmethod(wrapper) if is_static else wrapper)

    def suspend(self) -> None:
        """Puts the originals back until the matching resume()."""
        with self._lock:
            self._suspensions += 1
            if self._suspensions > 1:
                return
            for owner, name, original, replacement in reversed(self._entries):
                if vars(owner).get(name) is not replacement:
                    continue  # Somebody has wrapped ours, which stays and passes calls on.
                if original is _INHERITED:
                    delattr(owner, name)
                else:
                    setattr(owner, name, original)
            forget_cached_descriptors()

    def resume(self) -> None:
        with self._lock:
            self._suspensions -= 1
            if self._suspensions:
                return
            for owner, name, original, replacement in self._entries:
                if vars(owner).get(name, _INHERITED) is original:
                    setattr(owner, name, replacement)
            forget_cached_descriptors()


def forget_cached_descriptors() -> None:
    """Tensor subclasses recognise `.grad` by a cached set that holds its descriptor."""
    cached: Any = torch.overrides.get_default_nowrap_functions
    cached.cache_clear()
