"""Sees every collective, also those that a built-in node issues, where the tap is off.

All of them end in an op of the `c10d` namespace. A kernel on `BackendSelect` lies below autograd and is on in every thread.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .switch import native

_KEY = native.DispatchKey.BackendSelect


class Kind(NamedTuple):
    name: str  # As `torch.distributed` calls it.
    sent: int | None  # The position of the argument that this rank gives.
    sized_by: int | None  # That of the argument whose size is the same on all ranks.


_KINDS = {
    "allreduce_": Kind("all_reduce", 0, 0),
    "allreduce_coalesced_": Kind("all_reduce", 0, 0),
    "reduce_": Kind("reduce", 0, 0),
    "broadcast_": Kind("broadcast", None, 0),
    "allgather_": Kind("all_gather", 1, 0),
    "_allgather_base_": Kind("all_gather", 1, 0),
    "allgather_coalesced_": Kind("all_gather", 1, 0),
    "allgather_into_tensor_coalesced_": Kind("all_gather", 1, 0),
    "reduce_scatter_": Kind("reduce_scatter", 1, 1),
    "_reduce_scatter_base_": Kind("reduce_scatter", 1, 1),
    "reduce_scatter_tensor_coalesced_": Kind("reduce_scatter", 1, 1),
    "alltoall_": Kind("all_to_all", 1, None),
    "alltoall_base_": Kind("all_to_all", 1, None),
    "gather_": Kind("gather", 1, 1),
    "scatter_": Kind("scatter", None, 0),
    "barrier": Kind("barrier", None, None),
    "monitored_barrier_": Kind("monitored_barrier", None, None),
    "send": Kind("send", 0, 0),
    "recv_": Kind("recv", None, 0),
    "recv_any_source_": Kind("recv", None, 0),
}
_REDUCTIONS = ("sum", "avg", "product", "min", "max", "band", "bor", "bxor", "premul_sum")

Listener = Callable[[Kind, list[Any], dict[str, Any]], None]


class CollectiveTap:
    """Calls `listener(kind, arguments, the same by name)` before each. Its kernels are there only while it listens."""

    def __init__(self, listener: Listener) -> None:
        self._listener: Listener | None = listener
        self._library = native._dispatch_library("IMPL", "c10d", "", __file__, 0)
        known = set(native._dispatch_get_all_op_names())
        for base, kind in _KINDS.items():
            name = f"c10d::{base}"
            if name in known and not native._dispatch_has_kernel_for_dispatch_key(name, "BackendSelect"):
                kernel = self._kernel(getattr(torch.ops.c10d, base).default, kind)
                self._library.impl(name, _KEY, kernel, with_keyset=True)

    def stop(self) -> None:
        self._listener = None
        self._library.reset()

    def _kernel(self, op: Any, kind: Kind) -> Callable[..., Any]:
        names = [argument.name for argument in op._schema.arguments]

        def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            with native.DisableTorchFunction():
                if (listener := self._listener) is not None:
                    listener(kind, list(args), {**dict(zip(names, args)), **kwargs})
                return op.redispatch(keys.remove(_KEY), *args, **kwargs)

        return kernel


def tensors_in(argument: Any) -> list[torch.Tensor]:
    if isinstance(argument, torch.Tensor):
        return [argument]
    return [tensor for item in argument for tensor in tensors_in(item)]


def group_of(named: dict[str, Any]) -> Any:
    return torch.distributed.ProcessGroup.unbox(named["process_group"])


def terms_of(kind: Kind, args: list[Any], named: dict[str, Any]) -> str:
    """What all ranks must agree on, besides the kind."""
    terms = []
    if kind.sized_by is not None and (tensors := tensors_in(args[kind.sized_by])):
        terms.append(f"{sum(each.numel() for each in tensors)} {str(tensors[0].dtype).removeprefix('torch.')}")
    if "reduce_op" in named and (number := named["reduce_op"].op()) < len(_REDUCTIONS):
        terms.append(_REDUCTIONS[number])
    if "root_rank" in named:
        terms.append(f"root {named['root_rank']}")
    return ", ".join(terms)
