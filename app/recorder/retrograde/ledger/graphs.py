"""How many graphs are alive, and how much one holds for backward."""

from __future__ import annotations

import contextlib
import weakref

import torch

from ..pytorch.nodes import Node, saved_tensors
from ..pytorch.switch import native

# Older versions of PyTorch read a slot only by unpacking it, which would run a checkpoint's recomputation.
_CAN_READ_SLOTS = hasattr(native._autograd.SavedTensor, "data")


class _Sentinel:
    """Lies in a node's metadata, and so dies with it."""


class LiveGraphs:
    def __init__(self) -> None:
        self._sentinels: weakref.WeakSet[_Sentinel] = weakref.WeakSet()

    def count_and_add(self, root: Node) -> int:
        """The other roots of backward calls that are still alive."""
        sentinel = root.metadata.setdefault("retrograde.ledger", _Sentinel())
        self._sentinels.add(sentinel)
        return len(self._sentinels) - 1


def saved_bytes(nodes: list[Node]) -> int | None:
    """Each storage once, without parameters."""
    if not _CAN_READ_SLOTS:
        return None
    sizes: dict[int, int] = {}
    for node in nodes:
        # A freed slot raises, and so does a tensor with no storage of its own.
        with contextlib.suppress(RuntimeError, NotImplementedError):
            for _, tensor in saved_tensors(node, False):
                base = tensor if tensor._base is None else tensor._base
                if not isinstance(base, torch.nn.Parameter) and not (base.requires_grad and base.is_leaf):
                    storage = base.untyped_storage()
                    sizes[storage._cdata] = storage.nbytes()
    return sum(sizes.values())
