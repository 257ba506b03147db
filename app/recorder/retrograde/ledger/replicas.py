"""Takes fingerprints of the parameters that should be equal on all ranks, and watches DDP's reductions finish.

Those are what DistributedDataParallel wraps, and the parameters whose gradients the program all-reduces itself.
"""

from __future__ import annotations

import functools
import itertools
import weakref
import zlib
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import Optimizer

from ..pytorch.patches import Patches
from ..pytorch.steps import Step, Steps
from ..source.stacks import Stack
from ..state.job import Group, Replica
from ..state.recorder import Recorder
from ..state.tensors import read_grad
from ..state.values import has_own_dispatch
from .measures import batches, elements, sample

_MAX_REDUCED = 100_000


class _Watched:
    def __init__(self, replica: Replica, owner: Any, parameters: list[Tensor]) -> None:
        self.replica = replica
        self.owner = weakref.ref(owner)  # The wrapper, or the optimizer.
        self.ids = [id(each) for each in parameters]
        self.is_due = False  # A backward call has come since its last fingerprint.
        self.awaited: set[int] = set()
        self.forward: Stack | None = None

    def parameters(self) -> list[Tensor]:
        """Weak references to them would keep them from being swapped."""
        owner = self.owner()
        if owner is None:
            return []
        held = _held_by(owner) if isinstance(owner, Optimizer) else owner.parameters()
        by_id = {id(each): each for each in held}
        return [by_id[key] for key in self.ids] if all(key in by_id for key in self.ids) else []


def _held_by(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


@functools.lru_cache(maxsize=64)
def _last_positions(sizes: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(list(itertools.accumulate(sizes)), device=device) - 1


class ReplicaObserver:
    def __init__(self, recorder: Recorder, patches: Patches, steps: Steps, collectives: Any) -> None:
        self._recorder = recorder
        self._collectives = collectives
        self._watched: list[_Watched] = []
        self._reduced: dict[int, Group] = {}  # By the address of what was all-reduced since backward last began.
        steps.before.append(self._before_step)
        collectives.on_reduction = self._note_reduction
        recorder.iterations.listeners.append(self)
        if dist.is_available():
            patches.wrap(DistributedDataParallel, "__init__", self._wrap)
            patches.wrap(dist.Reducer, "prepare_for_backward", self._expect_gradients)

    def backward_begins(self, _roots: Any, _nodes: Any, _leaves: Any, accumulates: bool, stack: Stack) -> None:
        self._collectives.backward_stack = stack
        if accumulates:
            self._reduced.clear()

    def backward_ended(self, _roots: Any, leaves: list[Tensor], accumulates: bool, stack: Stack) -> None:
        reached = set(map(id, leaves)) if accumulates and self._watched else set()
        unfinished = self._recorder.job.unfinished
        for number, watched in enumerate(self._watched):
            watched.is_due |= not reached.isdisjoint(watched.ids)
            if reached.isdisjoint(watched.awaited):
                continue
            watched.awaited -= reached
            unfinished.pop(number, None)
            if watched.awaited:
                names = [name for name, key in zip(watched.replica.names, watched.ids) if key in watched.awaited]
                places = {"wrapper": watched.replica.wrapper, "forward": watched.forward, "backward": stack}
                unfinished[number] = {**places, "parameters": names, "iteration": self._recorder.iterations.number}

    def iteration_ended(self, _number: int | None) -> None:
        pass

    def _note_reduction(self, group: Group, tensors: list[Tensor]) -> None:
        if len(self._reduced) < _MAX_REDUCED:
            self._reduced.update((0 if each.is_sparse else each.data_ptr(), group) for each in tensors)

    def _wrap(self, original: Callable[..., None], wrapper: Any, /, *args: Any, **kwargs: Any) -> None:
        original(wrapper, *args, **kwargs)
        if self._recorder.active and self._recorder.job.rank is not None:
            with self._recorder.observing():
                self._watch_wrapper(wrapper, self._recorder.here())

    def _watch_wrapper(self, wrapper: Any, stack: Stack | None) -> _Watched:
        named = wrapper.module.named_parameters()
        own = {name: each for name, each in named if each.requires_grad and name not in wrapper.parameters_to_ignore}
        replica = Replica(self._collectives.group(wrapper.process_group), stack, list(own))
        return self._watch(replica, wrapper, list(own.values()))

    def _watch(self, replica: Replica, owner: Any, parameters: list[Tensor]) -> _Watched:
        self._recorder.job.replicas.append(replica)
        self._watched.append(_Watched(replica, owner, parameters))
        return self._watched[-1]

    def _expect_gradients(self, original: Callable[..., Any], reducer: Any, /, *args: Any) -> Any:
        result = original(reducer, *args)
        with self._recorder.observing():
            for watched in self._watched:
                wrapper = watched.owner()
                if getattr(wrapper, "reducer", None) is reducer and _waits_for_all(wrapper):
                    watched.awaited, watched.forward = set(watched.ids), self._recorder.here()
        return result

    def _before_step(self, step: Step) -> None:
        recorder, optimizer = self._recorder, step.optimizer
        if recorder.job.rank is None or not recorder.is_watching():
            return
        with recorder.observing(), torch.no_grad():
            held = _held_by(optimizer)
            self._watch_hand_reduced(optimizer, held)
            ids = set(map(id, held))
            for watched in self._watched:
                if watched.is_due and not ids.isdisjoint(watched.ids) and not _averages_now_and_then(watched.owner()):
                    watched.is_due = False
                    self._take_fingerprint(watched)

    def _watch_hand_reduced(self, optimizer: Optimizer, held: list[Tensor]) -> None:
        if any(watched.owner() is optimizer or watched.replica.wrapper is not None for watched in self._watched):
            return
        by_group: dict[Group, list[Tensor]] = {}
        for parameter in held if self._reduced else ():
            gradient = read_grad(parameter)
            is_plain = gradient is not None and not gradient.is_sparse and not has_own_dispatch(gradient)
            if gradient is not None and is_plain and gradient.numel() and gradient.data_ptr() in self._reduced:
                by_group.setdefault(self._reduced[gradient.data_ptr()], []).append(parameter)
        for group, parameters in by_group.items():
            known = [self._recorder.tensors.known.get(id(each)) for each in parameters]
            names = [(tracked and tracked.name) or "" for tracked in known]
            self._watch(Replica(group, None, names), optimizer, parameters).is_due = True

    def _take_fingerprint(self, watched: _Watched) -> None:
        """The sum of the bits of a sample is exact, whatever the device and the order of its sums."""
        parameters, replica = watched.parameters(), watched.replica
        gradients = [None if (each := read_grad(p)) is None or each.is_sparse else each for p in parameters]
        parts = batches(enumerate(None if each is None else elements(each) for each in [*parameters, *gradients]))
        sums = [0] * (2 * len(parameters))
        is_reduced = replica.group in self._reduced.values()
        places = [self._collectives.backward_stack, self._recorder.here()]
        step, iteration, left = replica.steps, self._recorder.iterations.number, len(parts)
        replica.steps += 1

        def receive(positions: list[int], totals: list[int]) -> None:
            nonlocal left
            for position, total, before in zip(positions, totals, [0, *totals]):
                sums[position] = total - before
            left -= 1
            if not left:
                halves = sums[: len(sums) // 2], sums[len(sums) // 2 :]
                digests = [zlib.crc32(repr(half).encode()) for half in halves]
                replica.add([step, iteration, *digests, is_reduced, *places], halves[0])

        for positions, tensors in parts:
            joined, sizes = sample(tensors)
            totals = joined.float().view(torch.int32).cumsum(0)[_last_positions(tuple(sizes), joined.device)]
            self._recorder.readings.ask(totals, functools.partial(receive, positions))


def _waits_for_all(wrapper: Any) -> bool:
    return not (wrapper.find_unused_parameters or wrapper.static_graph or wrapper._delay_all_reduce_params)


def _averages_now_and_then(wrapper: Any) -> bool:
    """Local SGD lets the replicas part on purpose."""
    hooks = getattr(wrapper, "_comm_hooks", ())
    return any("localsgd" in getattr(hook, "__name__", "").lower() for hook, _ in hooks)
