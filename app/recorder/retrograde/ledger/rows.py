"""One iteration's row of the ledger, and its lines in the file, which docs/recording-format.md describes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import Any

from ..source.stacks import Stack

Json = dict[str, Any]

_MAX_ACTS = 20_000
_MAX_INTERNED = 1024  # A run that keeps finding new sets or patterns writes some of them twice.
# These say something even with no leaves.
_KEPT_EMPTY = ("accumulated", "read", "updated")


class Act:
    __slots__ = ("is_nested", "kind", "leaves", "optimizer", "stack", "value")

    def __init__(self, kind: str, stack: Stack | None, leaves: Iterable[int] = (), *, is_nested: bool = False) -> None:
        self.kind = kind
        self.stack = stack
        self.leaves = set(leaves)
        self.is_nested = is_nested
        self.optimizer: int | None = None
        self.value: float | None = None


class Numbers:
    """Of one leaf. None is not measured."""

    __slots__ = ("change", "grad_norm", "moved", "non_finite", "weight_norm", "zeros")

    def __init__(self) -> None:
        self.grad_norm: float | None = None
        self.weight_norm: float | None = None
        self.change: float | None = None
        self.zeros: float | None = None
        self.moved: float | None = None
        self.non_finite = 0


class Row:
    def __init__(self) -> None:
        self.iteration: int | None = None
        self.acts: list[Act] = []
        self.numbers: dict[int, Numbers] = {}
        self.updated: set[int] = set()  # By an optimizer.
        self.written: set[int] = set()  # By anything else.
        self.scale: float | None = None
        self.live_graphs: int | None = None
        self.saved_bytes: int | None = None
        self.is_cut_short = False
        self.awaited = 0  # Readings that have yet to come from the device.
        self._open: dict[tuple[str, Stack | None], int] = {}
        self._latest: dict[int, int] = {}

    def of(self, leaf: int) -> Numbers:
        numbers = self.numbers.get(leaf)
        if numbers is None:
            numbers = self.numbers[leaf] = Numbers()
        return numbers

    def append(self, act: Act) -> Act:
        """Nothing that comes later joins an act before this one."""
        self._open.clear()
        self._add(act)
        return act

    def join(self, kind: str, stack: Stack | None, leaf: int | None, is_nested: bool) -> Act:
        """A loop over parameters gives one act for each of its lines, as long as each leaf's own order holds."""
        position = self._open.get((kind, stack), -1)
        if position < (0 if leaf is None else self._latest.get(leaf, 0)):
            act = Act(kind, stack, is_nested=is_nested)
            if not self._add(act):
                return act
            position = self._open[kind, stack] = len(self.acts) - 1
        if leaf is not None:
            self.acts[position].leaves.add(leaf)
            self._latest[leaf] = position
        return self.acts[position]

    def _add(self, act: Act) -> bool:
        self.is_cut_short = len(self.acts) >= _MAX_ACTS
        if not self.is_cut_short:
            self.acts.append(act)
        return not self.is_cut_short

    def all_acts(self) -> list[Act]:
        """A write by hand shows only at the end of the row. It goes after the last read of the leaf's gradient."""
        unplaced = self.written - self.updated
        acts = []
        for act in reversed(self.acts):
            if act.kind == "read" and (placed := unplaced & act.leaves):
                unplaced -= placed
                acts.append(Act("written", act.stack, placed))
            if act.leaves or act.kind in _KEPT_EMPTY:
                acts.append(act)
        unplaced |= self.written & self.updated
        return acts[::-1] + ([Act("written", None, unplaced)] if unplaced else [])


def _rounded(number: float | None, digits: int) -> float | str | None:
    if number is None:
        return None
    if not math.isfinite(number):
        return str(number)
    return float(f"{number:.{digits}g}") if number else 0


class RowEncoder:
    """Writes each set of leaves and each pattern of acts once, and then only its number."""

    def __init__(self) -> None:
        self._sets: dict[frozenset[int], int] = {}
        self._patterns: dict[tuple[object, ...], int] = {}
        self._set_numbers = itertools.count()
        self._pattern_numbers = itertools.count()
        self._follows_gap = False

    def lines(self, row: Row) -> list[Json]:
        lines: list[Json] = []
        acts = row.all_acts()
        leaves = sorted(row.numbers)
        numbers = [row.numbers[leaf] for leaf in leaves]
        line = {
            "e": "row",
            "iteration": row.iteration,
            "pattern": self._pattern(acts, lines),
            "values": [_rounded(act.value, 9) for act in acts],
            "leaves": self._set(leaves, lines),
            "grad_norm": [_rounded(each.grad_norm, 7) for each in numbers],
            "weight_norm": [_rounded(each.weight_norm, 7) for each in numbers],
            "change": [_rounded(each.change, 4) for each in numbers],
            "zeros": [_rounded(each.zeros, 4) for each in numbers],
            "moved": [_rounded(each.moved, 4) for each in numbers],
            "non_finite": [each.non_finite for each in numbers] if any(each.non_finite for each in numbers) else None,
            "scale": _rounded(row.scale, 9),
            "live_graphs": row.live_graphs,
            "saved_bytes": row.saved_bytes,
            "follows_gap": self._follows_gap or None,
        }
        self._follows_gap = row.is_cut_short
        return [*lines, {key: value for key, value in line.items() if value is not None}]

    def _set(self, leaves: Iterable[int], lines: list[Json]) -> int:
        key = frozenset(leaves)
        if key not in self._sets:
            if len(self._sets) >= 8 * _MAX_INTERNED:
                self._sets.clear()
            self._sets[key] = next(self._set_numbers)
            lines.append({"e": "set", "leaves": sorted(key)})
        return self._sets[key]

    def _pattern(self, acts: list[Act], lines: list[Json]) -> int:
        key = tuple((act.kind, act.stack, self._set(act.leaves, lines), act.optimizer, act.is_nested) for act in acts)
        if key not in self._patterns:
            if len(self._patterns) >= _MAX_INTERNED:
                self._patterns.clear()
            self._patterns[key] = next(self._pattern_numbers)
            fields = ("kind", "stack", "leaves", "optimizer", "nested")
            lines.append({"e": "pattern", "acts": [dict(zip(fields, act)) for act in key]})
        return self._patterns[key]
