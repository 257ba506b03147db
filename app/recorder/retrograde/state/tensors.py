"""Gives tensors identities, and declares those whose origin the current segment has not seen.

Note: Values on demand. A small tensor's values are copied when it is declared. A large one may be a whole data set, so
its place for values stays empty until an op reads all of it. If only a view of it is read, that view is declared with
its own values.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from typing import Any

import torch

from ..pytorch.nodes import AccumulateGrad, walk
from ..pytorch.schemas import Reads
from ..pytorch.switch import native
from ..source.stacks import Stack
from .copies import Copies, Description
from .log import EventLog
from .tracked import Tracked, layout_of, version_of
from .values import PLAIN_TYPES, STORABLE_TYPES, Values, has_own_dispatch, local_part

read_grad_fn = native.TensorBase.grad_fn.__get__
read_grad = native.TensorBase.grad.__get__
LARGE = 4096  # Elements.


class Tensors:
    """All methods need the tap off and torch functions disabled."""

    def __init__(self, log: EventLog) -> None:
        self.log = log
        self.copies = Copies(log)
        # Gives the ids of a leaf's gradient hooks. The observer of hooks sets it.
        self.adopt_hooks: Callable[[torch.Tensor], list[int] | None] = lambda _: None
        self.known: dict[int, Tracked] = {}
        self.numbers = itertools.count(1)
        self._segments = log.segments
        self._storages: dict[int, tuple[int, object]] = {}
        self._recycled: set[int] = set()

    def use(self, tensor: torch.Tensor, reads: int = True) -> Tracked:
        """The identity of a tensor that an event is about to refer to."""
        tracked = self.known.get(id(tensor))
        if tracked is None or tracked.ready is not self._segments.current:
            tracked = self._prepare(tensor, tracked, reads)
        if tracked.requires_grad is not tensor.requires_grad:
            return self._notice_flag(tensor, tracked)
        return tracked

    def use_all(self, values: Any) -> list[Tracked | None]:
        return [self.use(value) if isinstance(value, torch.Tensor) else None for value in values]

    def bind(self, tensor: torch.Tensor, origin: Stack | None) -> Tracked:
        """A new identity. The caller deals with any earlier one."""
        tracked = self.known[id(tensor)] = Tracked(self.known, self.log, tensor, next(self.numbers), origin)
        if tensor.dtype not in STORABLE_TYPES or tensor.layout is not torch.strided or tensor.is_nested:
            tracked.is_exotic = True
        elif tensor.is_complex():
            tracked.is_exotic = tracked.is_complex = True
        if tracked.is_exotic or tensor.dtype in (torch.float16, torch.bfloat16):
            self._segments.has_odd_types = True
        # Autograd sees a DTensor as any other tensor, and its shard is scanned. The result of a collective only waits.
        is_subclass = type(tensor) not in PLAIN_TYPES and has_own_dispatch(tensor) and local_part(tensor) is tensor
        if is_subclass and type(tensor).__name__ != "AsyncCollectiveTensor":
            self.log.note_unseen("tensor_subclass", type(tensor).__name__)
        return tracked

    def describe(self, tensor: torch.Tensor, tracked: Tracked) -> Description:
        """What the replay needs to check its own version of a tensor, or to stand in for it."""
        layout, version = layout_of(tensor), version_of(tensor)
        return {"tensor": tracked, "layout": layout, "version": version, "requires_grad": tensor.requires_grad}

    def describe_with_values(self, tensor: torch.Tensor, tracked: Tracked) -> Description:
        """For a result that the engine cannot compute."""
        description = {**self.describe(tensor, tracked), "values": self.copies.of(tensor)}
        self.copies.flag(description, tensor, tracked.origin)
        return description

    def forget(self, tensor: torch.Tensor) -> None:
        tracked = self.known.get(id(tensor))
        if tracked is not None:
            tracked.release()

    def declare_new(self, tensor: torch.Tensor, origin: Stack, **fields: Any) -> Tracked:
        self.forget(tensor)
        tracked = self.bind(tensor, origin)
        tracked.lose_values()
        event = {**self._declaration(tensor, tracked), "fresh": True, **fields}
        self._offer_values(event, tensor, tracked, reads=False)
        self.log.emit(event)
        return tracked

    def shown(self, tensor: torch.Tensor, tracked: Tracked) -> Description:
        """A declaration that only gives the replay the values of a tensor that it knows."""
        return {"e": "tensor", **self.describe(tensor, tracked), "values": self.copies.of(tensor, at_once=True)}

    def note_resize(self, storage: torch.UntypedStorage) -> None:
        """Sharded training frees memory and takes it again. What it then holds means nothing until it is read."""
        self._recycled.add(self._number_of(storage))

    def clear(self) -> None:
        for tracked in list(self.known.values()):
            tracked.release()
        self._storages.clear()

    def _prepare(self, tensor: torch.Tensor, tracked: Tracked | None, reads: int) -> Tracked:
        if reads == Reads.PART:
            reads = tensor.requires_grad and not (tracked is not None and tracked.unread)
        elif reads == Reads.OLD_VALUES:
            reads = tracked is not None and (tracked.owed is not None or isinstance(tracked.unread, Stack))
        if tracked is None or tracked.segment is not self._segments.current:
            return self._declare(tensor, tracked, bool(reads))
        if reads and not self._pay(tensor, tracked) and not self._read_whole(tensor, tracked):
            return self._declare(tensor, tracked, True)
        return tracked

    def _pay(self, tensor: torch.Tensor, tracked: Tracked) -> bool:
        """Fills the place that an earlier event has kept for its values, if they are still the same."""
        owed, tracked.owed = tracked.owed, None
        if owed is None or owed[1] != version_of(tensor):
            return False
        self.copies.fill(owed[0], tensor, tracked)
        tracked.gain_values()
        return True

    def _read_whole(self, view: torch.Tensor, tracked: Tracked) -> bool:
        """A view needs no values of its own if it shows all of a tensor, or a part of one that has them."""
        sources = [] if tracked.unread else [(each, each.tensor()) for each in tracked.sources()]
        for source, whole in reversed(sources):
            if whole is None or source.unread or self._storage_number(whole) != self._storage_number(view):
                continue
            if source.ready is self._segments.current or whole.numel() <= view.numel():
                self.use(whole)
                tracked.gain_values()
                return True
        return False

    def _notice_flag(self, tensor: torch.Tensor, tracked: Tracked) -> Tracked:
        """The tensor has come to require grad with no event, or has ceased to."""
        tracked.requires_grad = tensor.requires_grad
        tracked.note_change()
        if tensor._is_view():
            return tracked  # It has the flag from its base.
        node = read_grad_fn(tensor)
        if node is None:  # Factories set the flag after dispatch.
            event = {"e": "requires_grad", "tensor": tracked, "value": tracked.requires_grad, "stack": tracked.origin}
            self.log.emit(event)
        elif type(node).__name__ != "CopySlices" and not self.log.node_id(node):
            # Native code, such as TorchScript or a C++ Function, has given it a history.
            tracked.release()
            return self._declare(tensor, None, True)
        return tracked

    def _declare(self, tensor: torch.Tensor, tracked: Tracked | None, reads: bool) -> Tracked:
        segment = self._segments.current
        is_new = tracked is None
        if tracked is None:
            tracked = self.bind(tensor, self.log.here())
            tracked.lose_values()
        event = self._declaration(tensor, tracked)
        is_first_use = is_new or tracked.segment is not segment
        is_parameter = tensor.requires_grad and not tensor._is_view() and tensor.is_leaf
        if not is_new:
            # The encoder leaves out what the replay has from earlier segments. Parameters are always reloaded, so that
            # rounding does not build up.
            event["used_in"] = tracked.segment.number
            event["valued_in"] = -1 if is_parameter else tracked.valued_in
            event["part"] = not tracked.unread and not tensor.requires_grad and _is_part(tensor)
            if is_first_use:
                tracked.enter(segment)
        writer = tracked.unread if reads else None
        self._offer_values(event, tensor, tracked, reads)
        written = event.pop("values") if isinstance(writer, Stack) else None
        if is_new and "node" in event:
            event["sources"] = self._sources(tensor)
        if is_parameter and is_first_use:
            event["hooks"] = self.adopt_hooks(tensor)
            self._add_gradient(event, read_grad(tensor), tracked, is_new)
        self.log.emit(event)
        if isinstance(writer, Stack):
            self.log.emit({"e": "silent_write", "tensor": tracked, "values": written, "stack": writer, "exact": True})
        return tracked

    def _offer_values(self, event: Description, tensor: torch.Tensor, tracked: Tracked, reads: bool) -> None:
        event["values"] = Values()
        if not reads and not tracked.unread and event["storage"] in self._recycled:
            tracked.mark_unread(True)
        is_on_demand = tracked.unread or (tensor.numel() > LARGE and not tensor.requires_grad)
        if reads or not is_on_demand:
            tracked.unread = False
            self.copies.fill(event, tensor, tracked)
            tracked.gain_values()
        elif not tracked.unread:
            tracked.owed = event, event["version"]

    def _add_gradient(self, event: Description, gradient: torch.Tensor | None, leaf: Tracked, is_new: bool) -> None:
        leaf.grad = None  # After a gap the replay has another, so the next look at it is news.
        if gradient is None:
            return
        if is_new:
            event["grad"] = leaf.grad = self.use(gradient)
        else:
            # Written only after a gap, as a tensor of its own.
            values = self.copies.of(gradient) if self._segments.is_cheap else None
            fields = {"tensor": next(self.numbers), "layout": layout_of(gradient), "version": 0, "values": values}
            event["held_grad"] = {"e": "tensor", "stack": leaf.origin, **fields}

    def _declaration(self, tensor: torch.Tensor, tracked: Tracked) -> Description:
        event = {
            "e": "tensor",
            "tensor": tracked,
            "stack": tracked.origin,
            "layout": layout_of(tensor),
            "version": version_of(tensor),
            "requires_grad": tensor.requires_grad,
            "storage": self._storage_number(tensor),
        }
        base = tensor._base
        if base is not None and base.requires_grad:
            # Asking a view for its grad_fn can rebuild the node or raise, so its history is left to its base.
            event["base"] = self.use(base)
        elif base is None and (node := read_grad_fn(tensor)) is not None:
            event["node"] = type(node).__name__
        if "base" in event or "node" in event:
            self._segments.current.needs.add(tracked.changed_in)
        return event

    def _sources(self, tensor: torch.Tensor) -> list[Any]:
        """Where a history that was made out of sight (under torch.func, or before recording) joins the known graph."""
        key = self.log.mark_key
        sources: list[Any] = []
        for node in walk([read_grad_fn(tensor)], stop_at=key):
            if type(node) is AccumulateGrad:
                sources.append({"tensor": self.use(node.variable)})
            elif key in node.metadata:
                sources.append({"node": node.metadata[key].id})
        return sources

    def _storage_number(self, tensor: torch.Tensor) -> int | None:
        try:
            return self._number_of(tensor.untyped_storage())
        except (RuntimeError, NotImplementedError):
            return None

    def _number_of(self, storage: torch.UntypedStorage) -> int:
        key = id(storage)
        if key not in self._storages:
            self._storages[key] = next(self.numbers), weakref.ref(storage, lambda _: self._forget_storage(key))
        return self._storages[key][0]

    def _forget_storage(self, key: int) -> None:
        self._recycled.discard(self._storages.pop(key, (0, None))[0])


def _is_part(tensor: torch.Tensor) -> bool:
    try:
        return tensor.numel() * tensor.element_size() != tensor.untyped_storage().nbytes()
    except (RuntimeError, NotImplementedError):
        return False
