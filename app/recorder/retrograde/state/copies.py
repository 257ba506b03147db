"""Decides when values are copied: at once where that is cheap, and otherwise once an incident is seen.

At the end of backward the weights are still unchanged, so a large model's need not be copied at every iteration. What
may be gone by then, such as the batch and the results of random ops, is copied in any case, and let go of if all is well.
"""

from __future__ import annotations

import threading
import weakref
from typing import Any

import torch

from ..source.stacks import Stack
from .events import Output
from .flags import scan
from .log import EventLog
from .segment import Segment
from .tracked import Tracked, version_of
from .values import Values

Description = dict[str, Any]

_JUST_IN_CASE_BYTES = 32 << 20  # For each iteration.
_SMALL = 4096  # Elements.
# A larger tensor whose version has not moved is taken to be unchanged: comparing it at each iteration is too slow.
_MAX_COMPARED_ELEMENTS = 1 << 18


class _Postponed:
    """A long-lived tensor that has been declared. It has not been scanned, and perhaps not copied."""

    __slots__ = ("is_scanned", "owner", "tracked", "values", "version")

    def __init__(self, owner: Any, values: Values, tracked: Tracked, version: int | None) -> None:
        self.owner = owner
        self.values = values
        self.tracked = tracked
        self.version = version
        self.is_scanned = type(owner) is not dict

    def tensor(self) -> torch.Tensor | None:
        """None unless it still has the values that it had."""
        tensor = self.tracked.tensor() if self.tracked.postponed is self else None
        return tensor if tensor is not None and version_of(tensor) == self.version else None


class _Thread(threading.local):
    in_optimizer = False


def _flag_description(flag: int, description: Description, segment: Segment, place: Stack | None) -> None:
    description["non_finite"] = flag
    segment.non_finite.add((place, flag))
    segment.revision += 1


class Copies:
    """All methods need the tap off and torch functions disabled."""

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._budget = log.budget
        self._segments = log.segments
        self.thread = _Thread()

    def of(self, tensor: torch.Tensor, tracked: Tracked | None = None, at_once: bool = False) -> Values | None:
        """For values that cannot be had later. With `tracked`, an earlier copy is shared if they are the same."""
        if not self._budget.total:
            return None
        segment = self._segments.current
        size = tensor.numel() * tensor.element_size()
        segment.wanted_bytes += size
        is_affordable = segment.value_bytes + size <= _JUST_IN_CASE_BYTES and not self.thread.in_optimizer
        if not (segment.copies_all or is_affordable or at_once):
            segment.lacks_values = True
            segment.was_refused_values |= not self.thread.in_optimizer
            return None
        values = Values()
        self._copy(values, tensor, tracked)
        return values

    def fill(self, owner: Description | Output, tensor: torch.Tensor, tracked: Tracked) -> None:
        """Gives a declaration, or the result of a random op, the values that it has kept a place for."""
        segment = self._segments.current
        is_declaration = type(owner) is dict
        values = owner["values"] if isinstance(owner, dict) else owner.values
        assert values is not None
        elements = tensor.numel()
        is_parameter = tensor.requires_grad and tensor.is_leaf
        if self.thread.in_optimizer and not is_parameter and not self._segments.is_cheap:
            return  # Its state is as large as the model twice over, and the replay has it unless there is a gap.
        size = elements * tensor.element_size()
        segment.wanted_bytes += 0 if self.thread.in_optimizer else size
        is_lasting = is_parameter or (elements > _SMALL and tracked.born.number < segment.number - 1)
        is_affordable = not is_lasting and segment.value_bytes + size <= _JUST_IN_CASE_BYTES
        if self._budget.total and (segment.copies_all or is_affordable):
            self._copy(values, tensor, tracked)
        elif not is_lasting and not self.thread.in_optimizer:
            segment.was_refused_values = True
        if self.thread.in_optimizer:
            return
        later = tracked.postponed = _Postponed(owner, values, tracked, version_of(tensor))
        segment.postponed.append(later)
        if is_declaration and not is_lasting:
            later.is_scanned = True
            self.flag(later.owner, tensor, tracked.origin)

    def flag(self, description: Description, tensor: torch.Tensor, place: Stack | None) -> None:
        scan(self._log.readings, tensor, _flag_description, description, self._segments.current, place)

    def flag_parameters(self) -> None:
        """Something is not finite, and may have been inherited."""
        for later in self._segments.current.postponed:
            if not later.is_scanned and (tensor := later.tensor()) is not None:
                later.is_scanned = True
                self.flag(later.owner, tensor, later.tracked.origin)

    def capture(self) -> None:
        """An incident has been seen, so this segment gets all the values that can still be had."""
        segment = self._segments.current
        if segment.copies_all or not self._budget.total:
            return
        segment.copies_all = True
        for later in list(segment.postponed):
            if later.values.snapshot is None and (tensor := later.tensor()) is not None:
                self._copy(later.values, tensor, later.tracked)

    def _copy(self, values: Values, tensor: torch.Tensor, tracked: Tracked | None) -> None:
        if tracked is None:
            self._segments.current.hold(values, self._budget.copy(tensor))
            return
        version = version_of(tensor)
        snapshot = tracked.snapshot[0]() if tracked.snapshot else None
        is_unchanged = tracked.snapshot and tracked.snapshot[1] == version and not tensor.requires_grad
        is_trusted = is_unchanged and tracked.valued_in >= 0 and tensor.numel() > _MAX_COMPARED_ELEMENTS
        if snapshot is None or not snapshot.size or not is_trusted:
            snapshot = self._budget.copy(tensor, snapshot)
        tracked.snapshot = (weakref.ref(snapshot), version) if snapshot else None
        self._segments.current.hold(values, snapshot)
