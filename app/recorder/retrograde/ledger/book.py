"""Keeps the ledger: turns what happens to gradients into the acts and numbers of the open row."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..pytorch.nodes import Node
from ..pytorch.switch import native
from ..source.stacks import Stack, outward
from ..state.readings import is_capturing
from ..state.recorder import Recorder
from ..state.tensors import read_grad
from ..state.tracked import version_of
from .entries import Entries, Json, Leaf, OptimizerEntry
from .gauges import GradientGauge, Receiver, WeightGauge, number_of
from .graphs import LiveGraphs, saved_bytes
from .measures import elements
from .rows import Act, Row, RowEncoder

_IDLE_ROWS = 64  # A leaf that has had no part in so many is no longer measured.
_MAX_SEARCHES = 64
_SAVED_BYTES_PERIOD = 16  # Reading every slot takes too long to do in each iteration.


def is_in_backward() -> bool:
    return bool(native._current_graph_task_id() != -1)


class Book:
    """Its methods run under working(), except those that say otherwise."""

    def __init__(self, recorder: Recorder) -> None:
        self.entries = Entries()
        self.lines: deque[Json] = deque()
        self.row = Row()
        self.steps = 0  # How many have begun.
        self.lock = threading.RLock()
        self._recorder = recorder
        self._gradients = GradientGauge(self._ask)
        self._weights = WeightGauge(self._ask, functools.partial(recorder.keep, "non-finite weight"))
        self._graphs = LiveGraphs()
        self._encoder = RowEncoder()
        self._closed: deque[Row] = deque()
        self._row_count = 0
        self._searches = 0
        self._wants_names = False
        self._stepping: list[Leaf] = []
        self._closure_calls: int | None = None  # The backward calls of the running step, if it has a closure.
        self._backward: tuple[Act, set[Leaf]] | None = None
        self._scaling: tuple[int, Tensor | None, Tensor] | None = None

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """The ledger's kernels are not for the program's graph, dispatch modes or autocast."""
        with self.lock, self._recorder.observing(), torch.no_grad(), native._DisableTorchDispatch():
            with native._DisableAutocast():
                yield

    def leaf(self, tensor: Tensor, met_at: Stack) -> Leaf:
        leaf = self.entries.leaves.get(id(tensor))
        if leaf is None:
            tracked = self._recorder.tensors.known.get(id(tensor))
            leaf = self.entries.add(tensor, tracked.origin if tracked else None, is_newborn=False)
        if leaf.number is None:
            leaf.first_row = self._row_count
            is_renewed = self.entries.enrol(leaf, tensor, met_at)
            self._wants_names |= leaf.ownership is None and not is_renewed
            if is_renewed:
                self.row.join("renewed", leaf.made or met_at, leaf.number, False)
        leaf.last_row = self._row_count
        return leaf

    def hold(self, optimizer: Optimizer, stack: Stack, *, is_new: bool = False) -> OptimizerEntry:
        entry = self.entries.optimizer(optimizer, stack if is_new else None)
        for group in optimizer.param_groups:
            for tensor in group["params"]:
                leaf = self.entries.leaves.get(id(tensor))
                if leaf is None or leaf.number not in entry.holds:
                    leaf = self.leaf(tensor, stack)
                    entry.holds.add(number_of(leaf))
                    self.entries.changed[entry] = None
                leaf.is_held = True
        return entry

    def note_scaling(self, loss: object, scaled: object, scale: Tensor) -> None:
        if not is_capturing():
            self._scaling = id(scaled), _single_number(loss), scale.reshape(1).clone()

    def backward_begins(self, roots: list[Any], nodes: list[Node], tensors: list[Tensor], stack: Stack) -> None:
        row = self.row
        leaves = [self.leaf(tensor, stack) for tensor in self._in_order_of_birth(tensors)]
        self._find_names()
        self._check_carried()
        self._watch(leaves)
        act = row.append(Act("accumulated", stack, is_nested=self._closure_calls is not None))
        self._backward = act, set(leaves)
        for leaf in leaves:
            leaf.is_measured = False
        if self._closure_calls is not None:
            self._closure_calls += 1
        self._read_loss(act, roots)
        if nodes:
            row.live_graphs = self._graphs.count_and_add(nodes[0])
            if self._row_count < 2 or self._row_count % _SAVED_BYTES_PERIOD == 0:
                row.saved_bytes = max(row.saved_bytes or 0, saved_bytes(nodes) or 0) or None

    def _in_order_of_birth(self, tensors: list[Tensor]) -> list[Tensor]:
        """So that they are numbered, and later listed, as the program makes them. Backward meets the last first."""
        known = self.entries.leaves
        return sorted(tensors[::-1], key=lambda tensor: known[id(tensor)].born if id(tensor) in known else 0)

    def _read_loss(self, act: Act, roots: list[Any]) -> None:
        scaling, self._scaling = self._scaling, None
        numbers = [_single_number(root) for root in roots]
        if is_capturing():
            return
        row = self.row
        if scaling is not None:
            scaled, loss, scale = scaling
            self._ask(row, scale, lambda results: setattr(row, "scale", results[0]))
            if loss is not None and [id(root) for root in roots] == [scaled]:
                numbers = [loss]
            else:
                numbers = [
                    None if each is None else each / scale.to(each.device, non_blocking=True) for each in numbers
                ]

        def add(results: list[float]) -> None:
            act.value = (act.value or 0) + results[0]

        # Later calls of a closure try out points that the optimizer may reject.
        if (self._closure_calls or 0) <= 1:
            for number in numbers:
                if number is not None:
                    self._ask(row, number, add)

    def _check_carried(self) -> None:
        """Finds the gradients that were zeroed or changed in place, by whatever means, since they were last seen."""
        cleared: dict[Stack | None, Act] = {}
        places: dict[Leaf, Stack | None] = {}
        suspects = [leaf for leaf in list(self.entries.enrolled.values()) if leaf.is_carried]
        self._note_changes(suspects)
        for leaf in suspects:
            gradient = _gradient_of(leaf)
            if gradient is None or leaf.is_touched:
                places[leaf] = leaf.last_read
                if leaf.last_read not in cleared:
                    cleared[leaf.last_read] = self.row.append(Act("cleared", leaf.last_read))
            if gradient is None:
                cleared[places.pop(leaf)].leaves.add(number_of(leaf))
                leaf.is_carried = False
            leaf.is_touched = False

        def receive(leaf: Leaf, is_zero: bool) -> None:
            if is_zero:
                cleared[places[leaf]].leaves.add(number_of(leaf))

        self._gradients.find_zeros(self.row, places, receive)

    def _note_changes(self, leaves: Iterable[Leaf]) -> None:
        for leaf in leaves:
            gradient = _gradient_of(leaf)
            version = None if gradient is None else version_of(gradient)
            if version is not None and leaf.gradient_version not in (None, version):
                self.row.join("changed", leaf.last_read, leaf.number, False)
                leaf.is_touched = True
            leaf.gradient_version = version

    def backward_ends(self, tensors: list[Tensor], stack: Stack) -> None:
        if self._backward is None:
            return
        (act, expected), self._backward = self._backward, None
        reached = []
        for tensor in tensors:
            known = self.entries.leaves.get(id(tensor))
            # A reentrant checkpoint reaches more parameters, and makes leaves of its inputs too.
            if known in expected or isinstance(tensor, torch.nn.Parameter) or (known is not None and known.is_held):
                leaf = self.leaf(tensor, stack)
                gradient = read_grad(tensor)
                if gradient is not None:
                    reached.append(leaf)
                    leaf.is_carried, leaf.gradient_version = True, version_of(gradient)
                    leaf.last_read = None
                if gradient is not None or leaf.is_touched:
                    act.leaves.add(number_of(leaf))
        self._find_names()
        self._watch(reached)
        if (self._closure_calls or 0) <= 1:
            self.measure([leaf for leaf in reached if not leaf.is_measured or leaf not in expected])

    def measure(self, leaves: list[Leaf]) -> None:
        """The gradient that an update has used is the one that counts for the row."""
        for leaf in leaves:
            leaf.is_measured = True
        self._gradients.measure(self.row, [leaf for leaf in leaves if leaf.number not in self.row.updated])

    def _watch(self, leaves: list[Leaf]) -> None:
        for leaf in leaves:
            if (tensor := leaf.tensor()) is not None:
                self.entries.note_form(leaf, tensor)
        self._weights.watch(self.row, leaves)

    def _find_names(self) -> None:
        if self._wants_names and self._searches < _MAX_SEARCHES and not is_in_backward():
            self._wants_names = False
            self._searches += 1
            self._recorder.names.search(list(outward(sys._getframe()))[::-1])

    def accessed(self, kind: str, leaf: Leaf | None, stack: Stack) -> Act:
        """The program's own code reads, sets, clears or clips a gradient. It needs only the lock."""
        act = self.row.join(kind, stack, None if leaf is None else leaf.number, is_in_backward())
        if leaf is None:
            return act
        leaf.last_row = self._row_count
        leaf.is_touched = True
        if kind == "read":
            leaf.last_read = stack
            return act
        leaf.gradient_version = None
        if kind != "clipped":
            leaf.is_carried = kind == "assigned"
            leaf.is_measured = leaf.is_measured and kind != "assigned"
        return act

    def cleared(self, tensors: Iterable[Tensor], stack: Stack, optimizer: Optimizer | None) -> None:
        act = self.row.append(Act("cleared", stack, is_nested=is_in_backward()))
        if optimizer is not None:
            act.optimizer = self.entries.optimizer(optimizer, None).number
        for tensor in tensors:
            leaf = self.entries.leaves.get(id(tensor))
            if leaf is not None and leaf.number is not None:
                act.leaves.add(leaf.number)
                leaf.is_carried, leaf.is_touched, leaf.gradient_version = False, True, None

    def _with_gradients(self, groups: list[dict[str, Any]], stack: Stack) -> list[Leaf]:
        held = [tensor for group in groups for tensor in group["params"]]
        return [self.leaf(tensor, stack) for tensor in held if tensor.is_leaf and read_grad(tensor) is not None]

    def unscaled(self, optimizer: Optimizer, stack: Stack) -> None:
        leaves = self._with_gradients(optimizer.param_groups, stack)
        self.row.append(Act("unscaled", stack, map(number_of, leaves)))
        for leaf in leaves:
            leaf.gradient_version = None

    def skipped(self, optimizer: Optimizer, stack: Stack) -> bool:
        """A scaler has not run the step, or has told it to do nothing if a gradient is not finite."""
        leaves = self._with_gradients(optimizer.param_groups, stack)
        if not any(leaf.is_spoiled for leaf in leaves):
            return False
        self.row.append(Act("skipped", stack, map(number_of, leaves))).optimizer = self.hold(optimizer, stack).number
        return True

    def step_begins(self, optimizer: Optimizer, stack: Stack, *, has_closure: bool) -> None:
        self.steps += 1
        self.hold(optimizer, stack)
        self._find_names()
        leaves = self._with_gradients(optimizer.param_groups, stack)
        held = [tensor for group in optimizer.param_groups for tensor in group["params"]]
        self._stepping = [self.entries.leaves[id(tensor)] for tensor in held]
        for leaf in self._stepping:
            leaf.is_stepping = True
        # With no gradient at all, whether the weights move tells a forgotten backward from a method that needs none.
        self._watch(leaves or [self.leaf(tensor, stack) for tensor in held if tensor.requires_grad])
        self._note_changes(leaves)
        if has_closure:
            self._closure_calls = 0
            if carried := [number_of(leaf) for leaf in leaves if leaf.is_carried]:
                self.row.append(Act("read", stack, carried, is_nested=True))
            return
        # A fused optimizer does the scaler's work itself.
        if getattr(optimizer, "grad_scale", None) is not None:
            self.unscaled(optimizer, stack)
        if getattr(optimizer, "found_inf", None) is None or not self.skipped(optimizer, stack):
            self._updated(optimizer, stack)

    def _updated(self, optimizer: Optimizer, stack: Stack) -> None:
        by_rate: dict[float | None, list[Leaf]] = {}
        for group in optimizer.param_groups:
            if leaves := self._with_gradients([group], stack):
                by_rate.setdefault(as_float(group.get("lr")), []).extend(leaves)
        for rate, leaves in (by_rate or {None: []}).items():
            self.measure([leaf for leaf in leaves if not leaf.is_measured])
            act = self.row.append(Act("updated", stack, map(number_of, leaves), is_nested=is_in_backward()))
            act.optimizer, act.value = self.entries.optimizer(optimizer, None).number, rate
            self.row.updated |= act.leaves

    def step_ends(self, optimizer: Optimizer, stack: Stack, *, has_closure: bool) -> None:
        if has_closure:
            self._updated(optimizer, stack)
            self._closure_calls = None
        leaves = [leaf for leaf in self._end_stepping() if leaf.number in self.row.updated]
        self._weights.note_step(leaves)
        for leaf in leaves:
            gradient = _gradient_of(leaf)
            leaf.is_touched, leaf.gradient_version = True, None if gradient is None else version_of(gradient)

    def _end_stepping(self) -> list[Leaf]:
        leaves, self._stepping = self._stepping, []
        for leaf in leaves:
            leaf.is_stepping = False
        return leaves

    def close_row(self, iteration: int | None) -> None:
        row = self.row
        if iteration is None and not any(act.kind in ("accumulated", "updated") for act in row.acts):
            return
        row.iteration = iteration
        self.row = Row()
        self._closed.append(row)
        row.awaited += 1
        try:
            self._weights.close(row, self._is_active)
        finally:
            row.awaited -= 1
        for key, leaf in list(self.entries.leaves.items()) if self._row_count % _IDLE_ROWS == 0 else ():
            # Such as inputs that the program keeps after it has taken their gradients.
            if (
                not leaf.is_parameter
                and not leaf.is_held
                and leaf.first_row == leaf.last_row < self._row_count - _IDLE_ROWS
            ):
                self.entries.retire(key)
        self._row_count += 1
        self.write_rows()

    def _is_active(self, leaf: Leaf) -> bool:
        is_lasting = leaf.is_parameter or leaf.is_held or leaf.first_row < leaf.last_row
        return leaf.last_row >= self._row_count - (_IDLE_ROWS if is_lasting else 0)

    def write_rows(self, *, waits: bool = True) -> None:
        while self._closed and not (waits and self._closed[0].awaited):
            self.lines.extend([*self.entries.declarations(), *self._encoder.lines(self._closed.popleft())])

    def _ask(self, row: Row, tensor: Tensor, receive: Receiver) -> None:
        def answer(results: list[float]) -> None:
            row.awaited -= 1
            receive(results)

        def answer_later(results: list[float]) -> None:
            with self.working():
                answer(results)
                self.write_rows()

        row.awaited += 1
        if tensor.is_cpu:
            answer(tensor.tolist())
        else:
            self._recorder.readings.ask(tensor, answer_later)


def _gradient_of(leaf: Leaf) -> Tensor | None:
    tensor = leaf.tensor()
    gradient: Tensor | None = None if tensor is None or not tensor.is_leaf else read_grad(tensor)
    return gradient


def _single_number(value: object) -> Tensor | None:
    """A copy, in one dimension."""
    number = elements(value.detach()) if isinstance(value, Tensor) and value.numel() == 1 else None
    if number is None or number.numel() != 1:
        return None
    return number.to(torch.promote_types(number.dtype, torch.float32), copy=True)


def as_float(value: object) -> float | None:
    """None for a tensor that could be read only by waiting for its device."""
    if isinstance(value, Tensor):
        return float(value) if value.is_cpu and value.numel() == 1 else None
    return float(value) if isinstance(value, (int, float)) else None
