"""Puts all observers in place, and takes them away again."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import torch

from .encoding.contents import Contents
from .encoding.stream import Stream
from .ledger.observer import LedgerObserver
from .ledger.replicas import ReplicaObserver
from .observers.backward import BackwardObserver
from .observers.children import ChildObserver
from .observers.collectives import CollectiveObserver
from .observers.compiler import CompilerObserver
from .observers.functions import FunctionObserver
from .observers.hooks import HookObserver
from .observers.methods import MethodObserver
from .observers.ops import OpObserver
from .observers.optimizers import OptimizerObserver
from .observers.python import PythonObserver
from .observers.regions import RegionObserver
from .observers.repeats import RepeatObserver
from .observers.saving import SavingObserver
from .observers.scaler import ScalerObserver
from .observers.unseen import UnseenObserver
from .options import Options
from .output.family import Family
from .output.spool import Spool
from .pytorch.patches import Patches
from .pytorch.steps import Steps
from .pytorch.switch import set_tapping
from .pytorch.tap import TAP
from .source.files import Sources
from .source.secrets import Secrets
from .state.recorder import Recorder
from .state.segments import MAX_SEGMENTS


class Observation:
    _current: ClassVar[Observation | None] = None

    def __init__(
        self,
        path: Path,
        options: Options,
        sources: Sources,
        secrets: Secrets,
        family: Family,
        give_up: Callable[[Exception], None],
    ) -> None:
        """If it raises, PyTorch is as it was."""
        recorder = self.recorder = Recorder(options.values, sources, secrets, options.limit())
        self._path = path
        self._family = family
        self._process = os.getpid()
        self._options = options
        self._patches = Patches()
        self._ops = OpObserver(recorder)
        self._repeats = RepeatObserver(recorder, self._ops)
        self._stoppable: list[Any] = []
        self.stream: Stream | None = None
        try:
            self._install(give_up)
        except Exception:
            self.remove()
            raise
        fixed = {
            "command": secrets.command,
            "module": options.is_module or None,
            "iterations": {"limit": options.limit_text()},
        }
        self.contents = Contents(recorder, self._ledger.drain, Spool(path.parent), fixed, family)
        if options.iterations is not None and (options.iterations.start or 0) < 0:
            recorder.segments.recent_iterations = min(-options.iterations.start, MAX_SEGMENTS)
        recorder.after_backward = self._after_backward
        recorder.iterations.on_cut = self._pause_if_past_limit
        Observation._current = self
        self._switch_tap()

    def _install(self, give_up: Callable[[Exception], None]) -> None:
        recorder, patches, stoppable = self.recorder, self._patches, self._stoppable
        hooks = HookObserver(recorder)
        MethodObserver(recorder, patches, self._ops, hooks)
        regions = RegionObserver(recorder)
        FunctionObserver(recorder, patches, regions)
        SavingObserver(recorder, patches)
        UnseenObserver(recorder, patches)
        ChildObserver(recorder, patches, self._adopt, adopts_workers=not self._options.is_trial)
        PythonObserver(recorder, patches)
        stoppable.append(BackwardObserver(recorder, patches, hooks))
        stoppable.append(steps := Steps())
        ScalerObserver(recorder, patches, OptimizerObserver(recorder, patches, steps))
        self._ledger = LedgerObserver(recorder, patches, steps)
        stoppable.append(self._ledger)
        regions.on_clip = self._ledger.clipped
        stoppable.append(collectives := CollectiveObserver(recorder, patches))
        ReplicaObserver(recorder, patches, steps, collectives)
        stoppable.append(CompilerObserver(recorder, patches, regions, self._options.eager, give_up))
        patches.wrap(torch._ops.OpOverloadPacket, "__init__", _look_up_op)
        TAP.register_all()

    def _adopt(self, name: str) -> dict[str, Any]:
        path, family = self._family.name_child(self._path, name, self.recorder.job.rank is not None)
        options = self._options
        kept = {"values": options.values, "eager": options.eager, "own": list(options.own)}
        return {
            "path": str(path),
            "family": family,
            "rank": os.environ.get("RANK"),
            "trial": options.is_trial,
            "command": self.recorder.secrets.command,
            "options": {**kept, "iterations": options.limit_text()},
        }

    @staticmethod
    def running() -> bool:
        return Observation._current is not None

    @staticmethod
    def leave_in_child() -> None:
        """A forked child, such as a DataLoader worker, runs unrecorded."""
        if Observation._current is not None:
            Observation._current.stream = None
            Observation._current.remove()

    def is_in_this_process(self) -> bool:
        return self._process == os.getpid()

    def write_as_it_goes(self) -> None:
        self.stream = Stream(self._path, self.recorder, self.contents)

    def stop(self) -> None:
        if self.stream is not None:
            self.stream.stop()
        recorder = self.recorder
        with recorder.observing():
            recorder.raw_memory.check_all()
            if recorder.ending.is_by_error():
                recorder.copies.capture()
            recorder.iterations.finish()
            recorder.readings.settle()
        if Observation._current is self:
            self.remove()
        with recorder.observing():
            if self._options.counts_from_end():
                recorder.segments.keep_only(range(recorder.iterations.count)[self._options.iterations or slice(None)])
            recorder.segments.finish()
        recorder.tensors.clear()

    def remove(self) -> None:
        Observation._current = None
        TAP.listener = None
        TAP.on_transform = lambda: None
        set_tapping(False)
        self.recorder.shared_memory.stop_tracing()
        for observer in self._stoppable:
            # A forked child must not wait for a lock that another thread held, or touch a device.
            if self.is_in_this_process() or not isinstance(observer, LedgerObserver):
                observer.stop()
        self.recorder.active = False
        self._patches.suspend()

    def _after_backward(self, is_incident: bool) -> None:
        self.recorder.has_trained = True
        if self._options.iterations is not None:
            self._switch_tap()
        if self.stream is not None:
            self.stream.note_backward(is_incident)

    def _switch_tap(self) -> None:
        if self.recorder.active:
            TAP.listener = self._repeats if self.recorder.iterations.wants_ops() else None
            set_tapping(TAP.listener is not None)

    def _pause_if_past_limit(self) -> None:
        """This may be inside an op, so it is left to the tap to turn the thread's switch off."""
        if not self.recorder.iterations.wants_ops():
            TAP.listener = None


def _look_up_op(original: Callable[..., None], packet: Any, *args: Any, **kwargs: Any) -> None:
    """An op that is defined after the recording started gets its tap when Python first names it."""
    original(packet, *args, **kwargs)
    name = packet._qualified_op_name
    if not name.startswith("aten::"):
        for overload in packet._overload_names:
            TAP.register(f"{name}.{overload}" if overload else name)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=Observation.leave_in_child)
