"""Registers the tap with the dispatcher. See switch.py for what the tap is.

Each op gets a kernel of its own. One fallback for all would be less work, but PyTorch cannot call a Python fallback
while a dispatch mode is active or with a tensor subclass among the arguments.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from .schemas import OpSchema, is_composite
from .switch import KEY, KEY_NAME, Unseen, is_profiling, is_symbolic, native, seen_by_profiler, set_tapping

Listener = Callable[[OpSchema, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]

_IGNORED_NAMESPACES = ("profiler", "prim", "prims", "debugprims", "export")
_IGNORED_OPS = ("aten::record_stream",)  # It speaks only to the allocator, though its schema claims a write.
_NUMBER_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


class Tap:
    """There is one in a process. Its kernels stay registered, and do nothing in threads whose switch is off."""

    def __init__(self) -> None:
        self.listener: Listener | None = None
        self.on_transform: Callable[[], None] = lambda: None  # Told of each op that runs under torch.func.
        self._libraries: dict[str, Any] = {}
        self._registered: set[str] = set()

    def register_all(self) -> None:
        if not self._libraries:
            self._libraries["_"] = native._dispatch_library("IMPL", "_", KEY_NAME, __file__, 0)
            self._libraries["_"].fallback_fallthrough()
        for name in native._dispatch_get_all_op_names():
            self.register(name)

    def register(self, name: str) -> None:
        if name in self._registered:
            return
        self._registered.add(name)
        namespace = name.partition("::")[0]
        if namespace in _IGNORED_NAMESPACES or name in _IGNORED_OPS or (namespace == "aten" and is_composite(name)):
            return
        if namespace not in self._libraries:
            self._libraries[namespace] = native._dispatch_library("IMPL", namespace, "", __file__, 0)
        self._libraries[namespace].impl(name, KEY, self._kernel(name), with_keyset=True)

    def _kernel(self, name: str) -> Callable[..., Any]:
        namespace, _, rest = name.partition("::")
        base, _, overload = rest.partition(".")
        cached: OpSchema | None = None
        is_aten = namespace == "aten"

        def look_up() -> OpSchema:
            nonlocal cached
            # Ops outside ATen can be defined again, as when a notebook cell is run twice.
            op = getattr(getattr(getattr(torch.ops, namespace), base), overload or "default")
            if cached is None or cached.op is not op:
                cached = OpSchema(op)
            return cached

        def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            schema = cached if cached is not None and is_aten else look_up()
            listener = self.listener
            with native.DisableTorchFunction():
                if schema.may_redispatch and listener is not None:
                    if (key := _key_that_redispatches(schema, keys)) is not None:
                        return schema.op._op_dk(key, *args, **kwargs)
                    if schema.is_composite_for(keys):
                        return schema.op.redispatch(keys.remove(KEY), *args, **kwargs)
                set_tapping(False)
                try:
                    for position in schema.refuses_numbers_at:
                        if type(args[position]) in _NUMBER_TYPES:
                            args = (*args[:position], _as_tensor(args[position]), *args[position + 1 :])
                    if is_profiling():
                        return _run_profiled(listener, schema, keys, args, kwargs)
                    if listener is None:
                        return schema.call(*args, **kwargs)
                    if is_symbolic():
                        if native._are_functorch_transforms_active():
                            self.on_transform()
                        return schema.call(*args, **kwargs)
                    return listener(schema, schema.call, args, kwargs)
                finally:
                    set_tapping(self.listener is not None)

        return kernel


def _key_that_redispatches(schema: OpSchema, keys: Any) -> Any:
    """The key of a kernel that only calls other ops. It runs with the tap on, so those ops are what is recorded."""
    for key in schema.autocast_keys:
        if keys.has(key):  # Only if a tensor is on that device, and autocast is on for it.
            return key
    return native.DispatchKey.CompositeImplicitAutograd if schema.is_composite else None


def _as_tensor(number: Any) -> torch.Tensor:
    """TorchScript's passes call any op on the tensor that stood for the number in `x * 2`. Python gets the number."""
    return torch.tensor(number, dtype=_NUMBER_TYPES[type(number)], device="cpu")


def _run_profiled(
    listener: Listener | None, schema: OpSchema, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """The profiler has counted the call that led here, and would count a second one."""
    call = _continuation(schema, keys.remove(KEY), schema.positional(args, kwargs))
    if listener is None or is_symbolic():
        return call(*args, **kwargs)
    with Unseen():
        return listener(schema, functools.partial(seen_by_profiler, call), args, kwargs)


def _continuation(schema: OpSchema, keys: Any, values: list[Any]) -> Callable[..., Any]:
    if not any(isinstance(values[position], (int, float, complex)) for position, _ in schema.tensors):
        return functools.partial(schema.op.redispatch, keys)
    # Redispatching refuses the number in `x * 2`. Calling a kernel by its key does not, but needs the very key that
    # it was registered for.
    name = keys.highestPriorityTypeId().name
    for candidate in (name, "Autograd" if name.startswith("Autograd") else "CompositeExplicitAutograd"):
        if name != "Python" and schema.has_kernel(candidate):
            return functools.partial(schema.op._op_dk, native._parse_dispatch_key(candidate))
    return schema.call  # type: ignore[no-any-return]


TAP = Tap()
