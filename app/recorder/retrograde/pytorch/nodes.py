"""Reads autograd nodes without disturbing them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import torch

from .switch import native

Node = Any
AccumulateGrad = native._functions.AccumulateGrad
_RAW = "_raw_saved_"
# In older versions of PyTorch a slot can only be read by unpacking it, which runs saved-tensor hooks.
_HAS_RAW_DATA = hasattr(native._autograd.SavedTensor, "data")


@functools.cache
def _slot_attributes(kind: object) -> tuple[tuple[str, str], ...]:
    return tuple((name[len(_RAW) :], name) for name in dir(kind) if name.startswith(_RAW))


def saved_tensors(node: Node, under_hooks: bool) -> Iterator[tuple[str, torch.Tensor]]:
    """The filled slots of a fresh node. The caller must hold `node`: a slot's handle does not keep it alive."""
    if under_hooks:
        return
    for name, attribute in _slot_attributes(node.__class__):
        unpacked = "saved_tensors" if isinstance(node, native._FunctionBase) else f"_saved_{name}"
        slot = getattr(node, attribute if _HAS_RAW_DATA else unpacked)
        for each in slot if type(slot) is tuple else (slot,):
            tensor = each.data if _HAS_RAW_DATA else each
            if isinstance(tensor, torch.Tensor):
                yield name, tensor


def walk(roots: list[Node], stop_at: str | None = None) -> list[Node]:
    """The nodes that the roots reach. It does not go past nodes whose metadata has the key `stop_at`."""
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for node in found:
        if stop_at is None or stop_at not in node.metadata:
            for following, _ in node.next_functions:
                if following is not None and following not in seen:
                    seen.add(following)
                    found.append(following)
    return found
