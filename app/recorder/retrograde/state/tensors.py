"""Gives tensors identities, and declares those whose origin the current step has not seen."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from typing import Any

import torch

from ..pytorch.nodes import AccumulateGrad, walk
from ..pytorch.switch import native
from ..source.stacks import Stack
from .log import EventLog
from .steps import Step
from .values import Snapshot, Values, is_storable

# Shape, strides (None unless the layout is strided), storage offset, dtype and device.
Layout = tuple[tuple[int, ...], Any, int, torch.dtype, torch.device]

read_grad_fn = native.TensorBase.grad_fn.__get__
read_grad = native.TensorBase.grad.__get__
# A larger tensor whose version has not moved is taken to be unchanged: comparing a data set at each step is too slow.
_MAX_COMPARED_ELEMENTS = 1 << 18


def layout_of(tensor: torch.Tensor) -> Layout:
    try:
        return tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype, tensor.device  # type: ignore[return-value]
    except RuntimeError:
        shape = (tensor.numel(),) if tensor.is_nested else tensor.size()
        return shape, None, 0, tensor.dtype, tensor.device


def version_of(tensor: torch.Tensor) -> int | None:
    """None for an inference tensor, which has no counter."""
    try:
        return tensor._version
    except RuntimeError:
        return None


class Tracked:
    """What the recorder knows of one tensor object. It never keeps the tensor alive."""

    __slots__ = (
        *("_key", "_ref", "_table", "grad", "id", "is_exotic", "is_parameter", "name", "origin"),
        *("requires_grad", "snapshot", "step", "unread"),
    )

    def __init__(self, table: Tensors, tensor: torch.Tensor, number: int, origin: Stack | None) -> None:
        self._table = table
        self._key = id(tensor)
        self._ref: object = weakref.ref(tensor, self.release)
        self.id = number
        self.origin = origin
        self.name: str | None = None
        self.is_parameter = False
        # The engine has no values for such a tensor, so every op on it is recorded as an opaque one.
        self.is_exotic = not is_storable(tensor.dtype) or tensor.layout is not torch.strided or tensor.is_nested
        self.requires_grad = tensor.requires_grad
        self.step: Step | None = table.log.steps.current  # The last step that made or declared it.
        # Its memory may be filled behind the dispatcher's back, so its values are copied when they are first read.
        # A stack says which call writes to it.
        self.unread: bool | Stack = False
        self.grad: Tracked | None = None
        self.snapshot: tuple[weakref.ref[Snapshot], int | None] | None = None

    def release(self, _ref: object = None) -> None:
        """Ends this identity: the tensor has died, or goes on under another."""
        if self._ref is None:
            return
        self._ref = self.grad = None
        if self._table.known.get(self._key) is self:
            del self._table.known[self._key]
        self._table.log.emit(self.id)

    def detach(self) -> int:
        """Ends an identity that only shadowed another. Returns the event of its death."""
        self._ref = self.grad = None
        return self.id


class Tensors:
    """All methods need the tap off and torch functions disabled."""

    def __init__(self, log: EventLog) -> None:
        self.log = log
        # Gives the ids of a leaf's gradient hooks. The observer of hooks sets it.
        self.adopt_hooks: Callable[[torch.Tensor], list[int] | None] = lambda _: None
        self.known: dict[int, Tracked] = {}
        self._numbers = itertools.count(1)
        self._storages: dict[int, tuple[int, object]] = {}

    def use(self, tensor: torch.Tensor, reads: bool = True) -> Tracked:
        """The identity of a tensor that an event is about to refer to."""
        tracked = self.known.get(id(tensor))
        if tracked is None or tracked.step is not self.log.steps.current or (tracked.unread and reads):
            return self._declare(tensor, tracked, reads)
        if tracked.requires_grad is not tensor.requires_grad:
            return self._notice_flag(tensor, tracked)
        return tracked

    def use_all(self, values: Any) -> list[Tracked | None]:
        return [self.use(value) if isinstance(value, torch.Tensor) else None for value in values]

    def bind(self, tensor: torch.Tensor, origin: Stack | None) -> Tracked:
        """A new identity. The caller deals with any earlier one."""
        tracked = self.known[id(tensor)] = Tracked(self, tensor, next(self._numbers), origin)
        return tracked

    def describe(self, tensor: torch.Tensor, tracked: Tracked) -> dict[str, Any]:
        """What the replay needs to check its own version of a tensor, or to stand in for it."""
        layout, version = layout_of(tensor), version_of(tensor)
        return {"tensor": tracked, "layout": layout, "version": version, "requires_grad": tensor.requires_grad}

    def forget(self, tensor: torch.Tensor) -> None:
        tracked = self.known.get(id(tensor))
        if tracked is not None:
            tracked.release()

    def declare_new(self, tensor: torch.Tensor, origin: Stack, **fields: Any) -> Tracked:
        self.forget(tensor)
        tracked = self.bind(tensor, origin)
        self.log.emit({**self._declaration(tensor, tracked, True), "fresh": True, **fields})
        return tracked

    def copy_values(self, tensor: torch.Tensor, tracked: Tracked | None = None) -> Values | None:
        log = self.log
        if not log.budget.total:
            return None
        if tracked is None:
            return log.steps.current.keep(log.budget.copy(tensor))
        version = version_of(tensor)
        snapshot = tracked.snapshot[0]() if tracked.snapshot else None
        unchanged = tracked.snapshot and tracked.snapshot[1] == version and not tensor.requires_grad
        if snapshot is None or not unchanged or tracked.unread or tensor.numel() <= _MAX_COMPARED_ELEMENTS:
            snapshot = log.budget.copy(tensor, snapshot)
        tracked.snapshot = (weakref.ref(snapshot), version) if snapshot else None
        return log.steps.current.keep(snapshot)

    def clear(self) -> None:
        for tracked in list(self.known.values()):
            tracked.release()
        self._storages.clear()

    def _notice_flag(self, tensor: torch.Tensor, tracked: Tracked) -> Tracked:
        """The tensor has come to require grad with no event, or has ceased to."""
        tracked.requires_grad = tensor.requires_grad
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
        log = self.log
        is_new = tracked is None
        if tracked is None:
            tracked = self.bind(tensor, log.here())
        tracked.step = log.steps.current
        is_parameter = tensor.requires_grad and not tensor._is_view() and tensor.is_leaf
        wants_values = is_new or is_parameter or log.steps.self_contained
        event = self._declaration(tensor, tracked, reads if tracked.unread else wants_values)
        writer = tracked.unread if reads else None
        tracked.unread = False if reads else tracked.unread
        written = event.pop("values") if isinstance(writer, Stack) else None
        if is_new and "node" in event:
            event["sources"] = self._sources(tensor)
        if is_parameter:
            event["hooks"] = self.adopt_hooks(tensor)
            if (is_new or log.steps.self_contained) and (grad := read_grad(tensor)) is not None:
                event["grad"] = tracked.grad = self.use(grad)
        log.emit(event)
        if isinstance(writer, Stack):
            log.emit({"e": "silent_write", "tensor": tracked, "values": written, "stack": writer, "exact": True})
        if tracked.requires_grad is not tensor.requires_grad:
            return self._notice_flag(tensor, tracked)
        return tracked

    def _declaration(self, tensor: torch.Tensor, tracked: Tracked, with_values: bool) -> dict[str, Any]:
        event = {
            "e": "tensor",
            "tensor": tracked,
            "stack": tracked.origin,
            "layout": layout_of(tensor),
            "version": version_of(tensor),
            "requires_grad": tensor.requires_grad,
            "storage": self._storage_number(tensor),
            "values": self.copy_values(tensor, tracked) if with_values else None,
        }
        base = tensor._base
        if base is not None and base.requires_grad:
            # Asking a view for its grad_fn can rebuild the node or raise, so its history is left to its base.
            event["base"] = self.use(base)
        elif base is None and read_grad_fn(tensor) is not None:
            event["node"] = type(read_grad_fn(tensor)).__name__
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
            storage = tensor.untyped_storage()
        except (RuntimeError, NotImplementedError):
            return None
        key = id(storage)
        if key not in self._storages:
            self._storages[key] = next(self._numbers), weakref.ref(storage, lambda _: self._storages.pop(key, None))
        return self._storages[key][0]
