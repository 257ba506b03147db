"""Decides whether a segment shows something that no earlier one did.

Each kind of news has a cap of its own. So a loop whose shapes or control flow change at every pass stays bounded and
still keeps each op's first run, and a scaler's overflows cannot use up the room for a real NaN.
"""

from __future__ import annotations

from collections.abc import Hashable

from .events import OpEvent, nested
from .segment import Segment

_MAX_SITES = 1 << 20


class _Kind:
    def __init__(self, segments: int, events: int) -> None:
        self._segments_left = segments
        self._events_left = events
        self._seen: set[Hashable] = set()

    def has_room(self) -> bool:
        return self._segments_left > 0 and self._events_left > 0

    def is_new(self, key: Hashable) -> bool:
        return self.has_room() and key not in self._seen

    def claim(self, key: Hashable, segment: Segment) -> bool:
        """Whether the segment is to be kept for this key."""
        if not self.is_new(key):
            return False
        self._seen.add(key)
        self._segments_left -= 1
        self._events_left -= segment.size()
        return True


def site_of(event: OpEvent) -> int:
    origins = [tracked.origin for tracked in event.tensors]
    return hash((event.schema, event.stack, event.mode, not event.nodes, not event.error, *origins))


def _outline(segment: Segment) -> tuple[list[int], int]:
    """A number for each event, which is the same in another pass that does the same thing, and one for all shapes."""
    sites = []
    shapes = []
    for event, is_end in nested(segment.events):
        if type(event) is int:
            continue
        if type(event) is tuple:
            sites.append(event[0].site)
            shapes.append(event[0].outputs[0].shape)
        elif type(event) is OpEvent:
            sites.append(site_of(event))
            if event.outputs and event.outputs[0] is not None:
                shapes.append(event.outputs[0].layout[0])
        elif not is_end and event["e"] not in ("tensor", "iteration", None):
            origin = getattr(event.get("tensor"), "origin", None)
            details = "error" in event, event.get("keep_graph"), event.get("skipped"), len(event.get("order", ()))
            sites.append(hash((event["e"], event.get("stack"), origin, *details)))
    try:
        return sites, hash(tuple(shapes))
    except TypeError:  # The ragged dimension of a nested tensor.
        return sites, 0


class Novelty:
    def __init__(self) -> None:
        self._known_sites: set[int] = set()
        self._sites = _Kind(96, 1_000_000)
        self._sequences = _Kind(32, 200_000)
        self._shapes = _Kind(6, 50_000)
        self._incidents = _Kind(24, 1_000_000)
        self._overflows = _Kind(12, 100_000)
        self._requests = _Kind(12, 500_000)
        self._shaped: set[tuple[int, int]] = set()

    def is_new_incident(self, segment: Segment) -> bool:
        """May be asked before the update, when it is not yet known whether there will be one."""
        kind = self._kind_of_incident(segment)
        return all(kind.is_new((self._incident(segment), has_update)) for has_update in (False, True))

    def is_new_request(self, key: Hashable, segment: Segment) -> bool:
        return self._requests.claim(key, segment)

    def judge(self, segment: Segment) -> tuple[bool, bool]:
        """Gives a finished segment its signature. Returns whether its ops are news, and whether its incident is."""
        sites, shapes = _outline(segment)
        sequence = hash(tuple(sites))
        incident = self._incident(segment)
        segment.signature = sequence, incident
        is_distinct = self._sequences.claim(sequence, segment)
        if not self._known_sites.issuperset(sites) and len(self._known_sites) < _MAX_SITES:
            is_distinct = is_distinct or self._sites.claim(segment.number, segment)
            self._known_sites.update(sites)
        if (sequence, shapes) not in self._shaped and (is_distinct or self._shapes.claim((sequence, shapes), segment)):
            self._shaped.add((sequence, shapes))
            is_distinct = True
        is_incident = bool(incident) and self._kind_of_incident(segment).claim((incident, segment.has_update), segment)
        return is_distinct, is_incident

    def _kind_of_incident(self, segment: Segment) -> _Kind:
        return self._overflows if segment.backward_incidents and segment.is_overflow else self._incidents

    @staticmethod
    def _incident(segment: Segment) -> int:
        if not segment.non_finite and not segment.backward_incidents:
            return 0
        return hash((frozenset(segment.non_finite), *segment.backward_incidents))
