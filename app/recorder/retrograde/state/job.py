"""What a process knows of the job that it is part of. Each list is bounded, however long the run."""

from __future__ import annotations

import time
import zlib
from collections import deque
from typing import Any, NamedTuple

from ..source.stacks import Stack

Json = dict[str, Any]

_FIRST_KEPT = 1024
_LAST_KEPT = 2048
_MAX_SPELLS = 32
_MAX_STATES = 1024


class Group:
    """A process group, or the two ends of a series of sends."""

    def __init__(self, number: int, name: str, ranks: list[int], is_pair: bool) -> None:
        self.number, self.name, self.ranks, self.is_pair = number, name, ranks, is_pair
        self.count = 0
        self.digest = 0  # Of all its collectives so far, so that those which are not kept can still be compared.

    def fields(self) -> Json:
        ranks = sorted(self.ranks)
        step = ranks[1] - ranks[0] if len(ranks) > 2 else 0
        is_range = step > 0 and ranks == list(range(ranks[0], ranks[-1] + 1, step))
        members = {"range": [ranks[0], ranks[-1], step]} if is_range else {"ranks": ranks}
        return {"name": self.name, **members, "pair": self.is_pair or None}


class Call(NamedTuple):
    op: str
    group: int
    terms: str
    sizes: tuple[int, ...]
    stack: Stack
    node: str | None
    origin: Stack | None
    reduces: bool


class Collective(NamedTuple):
    call: Call
    digest: int
    sequence: int
    position: int
    iteration: int | None
    origin: int | None


class Replica:
    """The fingerprints of parameters that should be equal on all ranks of a group, at each update."""

    def __init__(self, group: Group, wrapper: Stack | None, names: list[str]) -> None:
        self.group, self.wrapper, self.names = group, wrapper, names
        self.steps = 0
        self._stride = 1
        self._states: list[list[Any]] = []
        self._latest: deque[list[Any]] = deque(maxlen=2)

    def add(self, state: list[Any], each: list[int]) -> None:
        """A state begins with its step. All ranks keep the same ones: every n-th, and the last two in full."""
        self._latest.append([*state, each])
        if state[0] % self._stride == 0:
            self._states.append([*state, None])
        if len(self._states) > _MAX_STATES:
            self._stride *= 2
            self._states = [kept for kept in self._states if kept[0] % self._stride == 0]

    def fields(self) -> Json:
        states = {state[0]: state for state in [*self._states, *list(self._latest)]}
        rows = [states[step] for step in sorted(states)]
        return {"group": self.group.number, "wrapper": self.wrapper, "parameters": self.names, "states": rows}


class JobLog:
    def __init__(self) -> None:
        self.rank: int | None = None
        self.world_size = 1
        self.is_fake = False
        self.receives_from_any = False
        self.count = 0
        self.issued: float | None = None
        self.replicas: list[Replica] = []
        self.unfinished: dict[int, Json] = {}  # By the number of the wrapper.
        self._groups: dict[tuple[str, tuple[int, ...]], Group] = {}
        self._first: list[Collective] = []
        self._last: deque[Collective] = deque(maxlen=_LAST_KEPT)
        self._spells: deque[tuple[Collective, list[int]]] = deque(maxlen=_MAX_SPELLS)

    def group(self, name: str, ranks: list[int], is_pair: bool = False) -> Group:
        return self._groups.setdefault((name, tuple(ranks)), Group(len(self._groups), name, ranks, is_pair))

    def add(self, group: Group, call: Call, iteration: int | None, origin: int | None) -> Collective:
        collective = Collective(call, group.digest, group.count, self.count, iteration, origin)
        (self._first if len(self._first) < _FIRST_KEPT else self._last).append(collective)
        group.digest = zlib.crc32((call.terms if group.is_pair else call.op + call.terms).encode(), group.digest)
        group.count += 1
        self.count += 1
        self.issued = time.time()
        return collective

    def note_non_finite(self, _flag: int, collective: Collective) -> None:
        iteration = collective.iteration or 0
        if self._spells and iteration <= (span := self._spells[-1][1])[1] + 1:
            span[1] = max(span[1], iteration)
        else:
            self._spells.append((collective, [iteration, iteration]))

    def stall(self) -> int:
        """Grows now and then while no collective is issued, so that the file of a hung job says for how long."""
        return 0 if self.issued is None else int(time.time() - self.issued).bit_length()

    def fields(self) -> Json:
        """Any thread may ask."""
        calls: dict[Call, int] = {}
        collectives = [
            [calls.setdefault(each.call, len(calls)), *each[1:]] for each in [*self._first, *self._last.copy()]
        ]
        spells = [
            {"first": first, "last": last, "call": calls.setdefault(each.call, len(calls)), "position": each.position}
            for each, (first, last) in self._spells.copy()
        ]
        return {
            "fake": self.is_fake or None,
            "receives_from_any": self.receives_from_any or None,
            "issued": self.issued,
            "replicas": [replica.fields() for replica in list(self.replicas)],
            "groups": [group.fields() for group in list(self._groups.values())],
            "calls": [{**call._asdict(), "sizes": list(call.sizes)} for call in calls],
            "collectives": collectives,
            "spells": spells,
            "unfinished": next(iter(list(self.unfinished.values())), None),
        }
