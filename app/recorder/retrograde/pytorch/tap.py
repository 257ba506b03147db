"""Registers the tap with the dispatcher. See switch.py for what the tap is.

Each op gets a kernel of its own. One fallback for all would be less work, but PyTorch cannot call a Python fallback
while a dispatch mode is active or with a tensor subclass among the arguments.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .schemas import OpSchema, is_composite
from .switch import KEY, KEY_NAME, is_symbolic, native, set_tapping

Listener = Callable[[OpSchema, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]

_IGNORED_NAMESPACES = ("profiler", "prim", "prims", "debugprims", "export")
_AUTOCAST_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA", "mps": "AutocastMPS"}


class Tap:
    """There is one in a process. Its kernels stay registered, and do nothing in threads whose switch is off."""

    def __init__(self) -> None:
        self.listener: Listener | None = None
        self._libraries: dict[str, Any] = {}
        self._registered: set[str] = set()

    def connect(self, listener: Listener) -> None:
        if not self._libraries:
            self._libraries["_"] = native._dispatch_library("IMPL", "_", KEY_NAME, __file__, 0)
            self._libraries["_"].fallback_fallthrough()
        for name in native._dispatch_get_all_op_names():
            self.register(name)
        self.listener = listener

    def register(self, name: str) -> None:
        if name in self._registered:
            return
        self._registered.add(name)
        namespace = name.partition("::")[0]
        if namespace in _IGNORED_NAMESPACES or (namespace == "aten" and is_composite(name)):
            return
        if namespace not in self._libraries:
            self._libraries[namespace] = native._dispatch_library("IMPL", namespace, "", __file__, 0)
        self._libraries[namespace].impl(name, KEY, self._kernel(name))

    def _kernel(self, name: str) -> Callable[..., Any]:
        namespace, _, rest = name.partition("::")
        base, _, overload = rest.partition(".")
        cached: OpSchema | None = None

        def look_up() -> OpSchema:
            nonlocal cached
            # Ops outside ATen can be defined again, as when a notebook cell is run twice.
            op = getattr(getattr(getattr(torch.ops, namespace), base), overload or "default")
            if cached is None or cached.op is not op:
                cached = OpSchema(op)
            return cached

        def kernel(*args: Any, **kwargs: Any) -> Any:
            schema = cached if cached is not None and namespace == "aten" else look_up()
            listener = self.listener
            with native.DisableTorchFunction():
                if listener is not None and (key := _key_that_redispatches(schema, name)) is not None:
                    return schema.op._op_dk(key, *args, **kwargs)
                set_tapping(False)
                try:
                    if listener is None or is_symbolic():
                        return schema.call(*args, **kwargs)
                    return listener(schema, schema.call, args, kwargs)
                finally:
                    set_tapping(self.listener is not None)

        return kernel


def _key_that_redispatches(schema: OpSchema, name: str) -> Any:
    """The key of a kernel that only calls other ops. It runs with the tap on, so those ops are what is recorded."""
    if schema.is_autocast and native._is_any_autocast_enabled():
        for device, key in _AUTOCAST_KEYS.items():
            if torch.is_autocast_enabled(device) and native._dispatch_has_kernel_for_dispatch_key(name, key):
                return native._parse_dispatch_key(key)
    return native.DispatchKey.CompositeImplicitAutograd if schema.is_composite else None


TAP = Tap()
