"""The leaves and optimizers that the ledger follows. It keeps none of them alive.

What a loop makes again and again takes over the number of its dead forerunner, so the tables do not grow with the run.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..source.stacks import Stack
from ..state.names import Ownership

Json = dict[str, Any]


def _gone() -> None:
    return None


class Leaf:
    def __init__(self, made: Stack | None, born: int, is_parameter: bool) -> None:
        self.tensor: Callable[[], Tensor | None] = _gone
        self.made = made
        self.born = born
        self.is_parameter = is_parameter
        self.is_copy = False
        self.is_held = False
        self.ownership: Ownership | None = None
        self.form: tuple[torch.Size, torch.dtype] | None = None
        self.number: int | None = None  # Only once it has had a part in training.
        self.kin: object = None  # Equal for leaves that may have one number in turn.
        self.first_row = self.last_row = 0

        # Its gradient.
        self.is_carried = False  # It has one that was not seen to be cleared.
        self.is_touched = False  # Code that could have cleared it has run since backward.
        self.is_measured = False
        self.is_spoiled = False
        self.is_stepping = False
        self.gradient_version: int | None = None
        self.last_read: Stack | None = None

    def declaration(self) -> Json:
        line: Json = {"e": "leaf", "leaf": self.number, "parameter": self.is_parameter, "copy": self.is_copy}
        line.update(made=self.made, born=self.born)
        if self.form is not None:
            line.update(shape=[int(size) for size in self.form[0]], dtype=str(self.form[1]).removeprefix("torch."))
        return {**line, **(self.ownership._asdict() if self.ownership else {})}


class OptimizerEntry:
    def __init__(self, optimizer: torch.optim.Optimizer, number: int, made: Stack | None, born: int) -> None:
        self.number = number
        self.holds: set[int] = set()
        step = getattr(type(optimizer).step, "__module__", None) or ""
        epsilon = getattr(optimizer, "defaults", {}).get("eps")
        self._fixed = {"name": type(optimizer).__name__, "builtin": step.startswith("torch.optim."), "made": made}
        self._fixed.update(born=born, eps=epsilon if type(epsilon) is float and 0 <= epsilon < 1 else None)

    def declaration(self) -> Json:
        return {"e": "optimizer", "optimizer": self.number, **self._fixed, "holds": sorted(self.holds)}


class Entries:
    def __init__(self) -> None:
        self.leaves: dict[int, Leaf] = {}  # By the id of the tensor.
        self.enrolled: dict[int, Leaf] = {}  # By number.
        self.changed: dict[Leaf | OptimizerEntry, None] = {}  # Their declarations are due.
        self._births = itertools.count(1)
        self._leaf_numbers = itertools.count()
        self._retired: dict[object, list[Leaf]] = {}
        self._optimizers: dict[int, tuple[OptimizerEntry, object]] = {}
        self._optimizer_numbers = itertools.count()
        self._retired_optimizers: dict[object, list[OptimizerEntry]] = {}

    def add(self, tensor: Tensor, made: Stack | None, *, is_newborn: bool) -> Leaf:
        leaf = Leaf(made, next(self._births) if is_newborn else 0, isinstance(tensor, torch.nn.Parameter))
        self.attach(leaf, tensor)
        return leaf

    def attach(self, leaf: Leaf, tensor: Tensor) -> None:
        key = id(tensor)
        leaf.tensor = weakref.ref(tensor, lambda _: self.retire(key))
        self.leaves[key] = leaf

    def detach(self, tensor: Tensor) -> Leaf | None:
        """Gives up the weak reference, until attach()."""
        leaf = self.leaves.pop(id(tensor), None)
        if leaf is not None:
            leaf.tensor = _gone
        return leaf

    def retire(self, key: int) -> None:
        leaf = self.leaves.pop(key, None)
        if leaf is not None and leaf.number is not None:
            del self.enrolled[leaf.number]
            self._retired.setdefault(leaf.kin, []).append(leaf)

    def enrol(self, leaf: Leaf, tensor: Tensor, met_at: Stack) -> bool:
        """Gives a leaf its number. Returns whether it takes one over."""
        leaf.form = _form_of(tensor)
        leaf.kin = (leaf.made or met_at, leaf.form if leaf.is_parameter else None)
        forerunner = self._retired[leaf.kin].pop(0) if self._retired.get(leaf.kin) else None
        number = next(self._leaf_numbers) if forerunner is None or forerunner.number is None else forerunner.number
        leaf.number = number
        self.enrolled[number] = leaf
        if forerunner is None or leaf.is_parameter:
            self.changed[leaf] = None
        if forerunner is not None:
            leaf.ownership = leaf.ownership or forerunner.ownership
        return forerunner is not None

    def note_form(self, leaf: Leaf, tensor: Tensor) -> None:
        if (form := _form_of(tensor)) != leaf.form:
            leaf.form = form
            self.changed[leaf] = None

    def note_owner(self, tensor: Tensor, ownership: Ownership) -> None:
        leaf = self.leaves.get(id(tensor))
        if leaf is not None and leaf.ownership is None:
            leaf.ownership = ownership
            if leaf.number is not None:
                self.changed[leaf] = None

    def optimizer(self, optimizer: torch.optim.Optimizer, made: Stack | None) -> OptimizerEntry:
        key = id(optimizer)
        if key in self._optimizers:
            return self._optimizers[key][0]
        retired = self._retired_optimizers.setdefault((type(optimizer).__name__, made), [])
        number = retired.pop(0).number if retired else next(self._optimizer_numbers)
        entry = OptimizerEntry(optimizer, number, made, next(self._births) if made else 0)
        self._optimizers[key] = entry, weakref.ref(optimizer, lambda _: retired.append(self._optimizers.pop(key)[0]))
        self.changed[entry] = None
        return entry

    def declarations(self) -> list[Json]:
        """Those that are due. Leaves come first, by number, since optimizers name them."""
        changed, self.changed = self.changed, {}
        ordered = sorted(changed, key=lambda entry: (isinstance(entry, OptimizerEntry), entry.number))
        return [entry.declaration() for entry in ordered]


def _form_of(tensor: Tensor) -> tuple[torch.Size, torch.dtype] | None:
    is_shapeless = tensor.is_nested or torch.nn.parameter.is_lazy(tensor)
    return None if is_shapeless else (tensor.shape, tensor.dtype)
