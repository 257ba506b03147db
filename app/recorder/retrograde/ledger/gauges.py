"""Takes the ledger's numbers. They reach their row when the device is next read, which on the CPU is at once."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from ..state.readings import is_capturing
from ..state.tensors import read_grad
from ..state.tracked import version_of
from .entries import Leaf
from .measures import batches, elements, examine, norms, part_counts, part_norms, sample
from .rows import Row

Receiver = Callable[[list[float]], None]
# Has the numbers of a small tensor read for a row.
Ask = Callable[[Row, Tensor, Receiver], None]


def number_of(leaf: Leaf) -> int:
    assert leaf.number is not None
    return leaf.number


def _gradient_elements(leaf: Leaf) -> Tensor | None:
    tensor = leaf.tensor()
    gradient = None if tensor is None else read_grad(tensor)
    return None if gradient is None else elements(gradient)


def _weight_elements(leaf: Leaf) -> Tensor | None:
    tensor = leaf.tensor()
    return None if tensor is None or leaf.form is None else elements(tensor)


def _weight_version(leaf: Leaf) -> int | None:
    tensor = leaf.tensor()
    return None if tensor is None else version_of(tensor)


def _batches(leaves: Iterable[Leaf], read: Callable[[Leaf], Tensor | None]) -> list[tuple[list[Leaf], list[Tensor]]]:
    return [] if is_capturing() else batches((leaf, read(leaf)) for leaf in leaves)


class GradientGauge:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def measure(self, row: Row, leaves: Iterable[Leaf]) -> None:
        for batch, tensors in _batches(leaves, _gradient_elements):
            joined, sizes = sample(tensors)
            results = torch.cat([norms(tensors), part_counts(joined != 0, sizes, joined.dtype)])
            # Each sampled element stands for this share of the whole. A sparse gradient stores only a part.
            shares = [_stored_share(leaf, tensor) / size for leaf, tensor, size in zip(batch, tensors, sizes)]
            self._ask(row, results, functools.partial(self._receive, row, batch, shares))

    @staticmethod
    def _receive(row: Row, batch: list[Leaf], shares: list[float], results: list[float]) -> None:
        for leaf, share, norm, non_zero in zip(batch, shares, results, results[len(batch) :]):
            numbers = row.of(number_of(leaf))
            numbers.grad_norm = norm
            numbers.zeros = min(max(1 - non_zero * share, 0), 0.9999 if norm else 1)
            leaf.is_spoiled = not math.isfinite(norm)
            numbers.non_finite = int(leaf.is_spoiled)
        for suspects, tensors in _batches((leaf for leaf in batch if leaf.is_spoiled), _gradient_elements):
            for leaf, (norm, count) in zip(suspects, examine(tensors)):
                numbers = row.of(number_of(leaf))
                # A hook may have cleared or clipped it since.
                if count or (norm > 1e18 and not math.isnan(numbers.grad_norm or 0)):
                    numbers.grad_norm, numbers.non_finite, leaf.is_spoiled = norm, count, count > 0

    def find_zeros(self, row: Row, leaves: Iterable[Leaf], receive: Callable[[Leaf, bool], None]) -> None:
        """Tells `receive` of each whether its gradient is all zero."""

        def sort(batch: list[Leaf], results: list[float]) -> None:
            for leaf, norm in zip(batch, results):
                receive(leaf, norm == 0)

        for batch, tensors in _batches(leaves, _gradient_elements):
            self._ask(row, norms(tensors), functools.partial(sort, batch))


def _stored_share(leaf: Leaf, stored: Tensor) -> float:
    tensor = leaf.tensor()
    gradient = None if tensor is None else read_grad(tensor)
    if gradient is None or gradient.layout is torch.strided:
        return 1
    return float(stored.numel() / gradient.numel())


class _Snapshot:
    __slots__ = ("count", "norm", "sample", "version")

    def __init__(self, sampled: Tensor, count: int, version: int | None) -> None:
        self.sample = sampled
        self.count = count
        self.version = version
        self.norm: float | None = None


class WeightGauge:
    """Compares a sample of each leaf's elements before and after its update."""

    def __init__(self, ask: Ask, on_spoiled: Callable[[], None]) -> None:
        self._ask = ask
        self._on_spoiled = on_spoiled
        self._before: dict[Leaf, _Snapshot] = {}
        self._stepped: dict[Leaf, _Snapshot] = {}

    def watch(self, row: Row, leaves: Iterable[Leaf]) -> None:
        self._before.update(self._take(row, [leaf for leaf in leaves if leaf not in self._before]))

    def note_step(self, leaves: Iterable[Leaf]) -> None:
        """The model may be gone by the end of the row."""
        self._stepped.update(self._take(None, leaves))

    def close(self, row: Row, stays: Callable[[Leaf], bool]) -> None:
        """Measures the row's updates. What it takes of the leaves that stay is also where the next row starts."""
        before, stepped = self._before, self._stepped
        now = self._take(row, before)
        self._before = {leaf: snapshot for leaf, snapshot in now.items() if stays(leaf)}
        self._stepped = {}
        pairs = []
        for leaf, old in before.items():
            new = stepped.get(leaf) or now.get(leaf)
            if new is not None and (new.count, new.sample.device) == (old.count, old.sample.device):
                pairs.append(((leaf, old, new, now.get(leaf)), new.sample))
            else:
                row.of(number_of(leaf)).weight_norm = old.norm
        for batch, samples in batches(pairs):
            new_samples, old_samples = torch.cat(samples), torch.cat([old.sample for _, old, _, _ in batch])
            sizes = [each.numel() for each in samples]
            differs = new_samples != old_samples
            change = torch.where(differs, new_samples - old_samples, 0)
            results = torch.cat([part_norms(change, sizes), part_counts(differs, sizes, change.dtype)])
            self._ask(row, results, functools.partial(self._receive_changes, row, batch))

    def _receive_changes(self, row: Row, batch: list[Any], results: list[float]) -> None:
        for (leaf, old, new, last), change, moved in zip(batch, results, results[len(batch) :]):
            number, size = number_of(leaf), old.sample.numel()
            numbers = row.of(number)
            numbers.weight_norm, numbers.change = old.norm, change * math.sqrt(old.count / size)
            numbers.moved = moved / size
            is_sound = old.norm is not None and math.isfinite(old.norm)
            if is_sound and last is not None and last.norm is not None:
                if not math.isfinite(last.norm):
                    numbers.change = last.norm
                    self._on_spoiled()
                    is_seen_whole = size == old.count
                    if new is not last and math.isfinite(change) and (is_seen_whole or last.version != new.version):
                        row.written.add(number)  # The step had left it finite.
                elif not math.isfinite(change):
                    numbers.change = last.norm  # Only the sum has overflowed.
                elif not moved and size < old.count and last.norm != old.norm:
                    # The sample missed the few elements that moved.
                    numbers.change, numbers.moved = abs(last.norm - old.norm), 1 / old.count
            if number not in row.updated and (new.version != old.version or (is_sound and numbers.change != 0)):
                row.written.add(number)

    def _take(self, row: Row | None, leaves: Iterable[Leaf]) -> dict[Leaf, _Snapshot]:
        """With a row, the norms are taken too."""
        taken: dict[Leaf, _Snapshot] = {}
        for batch, tensors in _batches(leaves, _weight_elements):
            joined, sizes = sample(tensors)
            parts = zip(batch, joined.split(sizes), tensors)
            snapshots = [_Snapshot(part, tensor.numel(), _weight_version(leaf)) for leaf, part, tensor in parts]
            taken.update(zip(batch, snapshots))
            if row is not None:
                self._ask(row, norms(tensors), functools.partial(_receive_norms, batch, snapshots))
        return taken


def _receive_norms(batch: list[Leaf], snapshots: list[_Snapshot], results: list[float]) -> None:
    for leaf, snapshot, norm in zip(batch, snapshots, results):
        weights = _weight_elements(leaf) if math.isinf(norm) else None
        snapshot.norm = norm if weights is None else examine([weights])[0][0]
