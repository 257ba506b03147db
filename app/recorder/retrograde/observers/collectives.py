"""Records each collective that this rank issues. It issues none itself, and waits for none."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ..pytorch.collectives import CollectiveTap, Kind, group_of, tensors_in, terms_of
from ..pytorch.patches import Patches
from ..pytorch.switch import is_symbolic, native
from ..source.stacks import Stack
from ..state.flags import scan
from ..state.job import Call, Collective, Group
from ..state.recorder import Recorder

_MAX_ORIGINS = 8192


class CollectiveObserver:
    def __init__(self, recorder: Recorder, patches: Patches) -> None:
        self._recorder = recorder
        self._job = recorder.job
        self._lock = threading.RLock()
        self._tap: CollectiveTap | None = None
        self._groups: weakref.WeakKeyDictionary[Any, Group] = weakref.WeakKeyDictionary()
        self._origins: dict[int, Collective] = {}  # By the sequence number of the node whose forward issued it.
        self.backward_stack: Stack | None = None
        self.on_reduction: Callable[[Group, list[torch.Tensor]], None] = lambda _group, _tensors: None
        if dist.is_available():
            patches.wrap(dist.distributed_c10d, "_update_default_pg", self._set_world)
            self._join()

    def stop(self) -> None:
        if self._tap is not None:
            self._tap.stop()

    def group(self, process_group: Any) -> Group:
        if process_group not in self._groups:
            ranks = dist.get_process_group_ranks(process_group)
            self._groups[process_group] = self._job.group(process_group.group_name, ranks)
        return self._groups[process_group]

    def _set_world(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        with self._recorder.observing():
            self._join()
        return result

    def _join(self) -> None:
        world = dist.group.WORLD
        if world is None or not self._recorder.active or (world.size() == 1 and self._job.rank is None):
            return
        job = self._job
        job.rank, job.world_size = world.rank(), max(job.world_size, world.size())
        job.is_fake = dist.get_backend() == "fake"
        self._tap = self._tap or CollectiveTap(self._issued)

    def _issued(self, kind: Kind, args: list[Any], named: dict[str, Any]) -> None:
        recorder = self._recorder
        tensors = tensors_in(args[kind.sent or 0])
        if not recorder.active or is_symbolic() or any(each.is_meta for each in tensors):
            return
        with recorder.observing(), self._lock:
            group = self._channel(kind, named)
            if group is None:
                return
            collective = self._add(group, kind, terms_of(kind, args, named), tensors)
            for tensor in tensors if kind.sent is not None else ():
                scan(recorder.readings, tensor, self._job.note_non_finite, collective)
            if kind.name == "all_reduce":
                self.on_reduction(group, tensors)

    def _channel(self, kind: Kind, named: dict[str, Any]) -> Group | None:
        process_group = group_of(named)
        if process_group not in dist.distributed_c10d._world.pg_group_ranks:
            return None  # It was made by hand, and its ranks are not the job's.
        group = self.group(process_group)
        if kind.name not in ("send", "recv"):
            return group
        peer = named.get("dst", named.get("src"))
        if peer is None:
            self._job.receives_from_any = True
            return None
        ends = [group.ranks[process_group.rank()], group.ranks[peer]]
        source, target = ends if kind.name == "send" else ends[::-1]
        return self._job.group(f"{group.name}: {source} to {target}, tag {named['tag']}", [source, target], True)

    def _add(self, group: Group, kind: Kind, terms: str, tensors: list[torch.Tensor]) -> Collective:
        recorder = self._recorder
        node = native._current_autograd_node()
        stack = recorder.here()
        if node is not None and not stack.frames and self.backward_stack is not None:
            stack = self.backward_stack  # A device's thread runs no Python of the program's.
        origin = None if node is None else self._origins.get(node._sequence_nr())
        if origin is not None and origin.call.group != group.number:
            origin = None
        sizes = tuple(tensors[0].shape) if tensors and "barrier" not in kind.name else ()
        node_name = None if node is None else node.name().rpartition("::")[2]
        origin_stack = None if origin is None else origin.call.stack
        call = Call(kind.name, group.number, terms, sizes, stack, node_name, origin_stack, "reduce" in kind.name)
        collective = self._job.add(group, call, recorder.iterations.number, None if origin is None else origin.sequence)
        # A Function's node is made just before its forward runs, which is with forward mode off.
        if node is None and not native._is_fwd_grad_enabled():
            self._origins.setdefault(native._autograd._get_sequence_nr() - 1, collective)
            if len(self._origins) > _MAX_ORIGINS:
                del self._origins[next(iter(self._origins))]
        return collective
