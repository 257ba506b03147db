"""Puts all observers in place, and takes them away again."""

from __future__ import annotations

import _thread
import os
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import torch

from .encoding.encoder import Encoder
from .observers.backward import BackwardObserver
from .observers.compiler import CompilerObserver
from .observers.functions import FunctionObserver
from .observers.hooks import HookObserver
from .observers.methods import MethodObserver
from .observers.ops import OpObserver
from .observers.optimizers import OptimizerObserver
from .observers.saving import SavingObserver
from .output.archive import Contents
from .pytorch.patches import Patches
from .pytorch.switch import set_tapping
from .pytorch.tap import TAP
from .source.stacks import hide_own_frames, is_own_file, outward
from .state.recorder import Recorder


class Observation:
    _current: ClassVar[Observation | None] = None

    def __init__(self, value_budget: int, *, eager: bool) -> None:
        recorder = self.recorder = Recorder(value_budget)
        patches = self._patches = Patches()
        ops = OpObserver(recorder)
        hooks = HookObserver(recorder)
        MethodObserver(recorder, patches, ops, hooks)
        FunctionObserver(recorder, patches)
        SavingObserver(recorder, patches)
        self._stoppable = (
            BackwardObserver(recorder, patches, hooks),
            OptimizerObserver(recorder),
            CompilerObserver(recorder, patches, eager),
        )
        patches.wrap(threading.Thread, "_bootstrap_inner", _run_thread)
        patches.wrap(torch._ops.OpOverloadPacket, "__init__", _look_up_op)
        patches.wrap(warnings, "_showwarnmsg", _show_warning)
        patches.wrap(threading, "excepthook", self._end_thread)
        patches.wrap(sys, "unraisablehook", _repeat_interrupt)
        Observation._current = self
        TAP.connect(ops)
        set_tapping(True)

    @staticmethod
    def running() -> bool:
        return Observation._current is not None

    @staticmethod
    def leave_in_child() -> None:
        """A forked child, such as a DataLoader worker, runs unrecorded."""
        if Observation._current is not None:
            Observation._current._remove()

    def stop(self) -> Contents:
        if Observation._current is self:
            self._remove()
        self.recorder.tensors.clear()
        return Encoder(self.recorder).contents()

    def _end_thread(self, original: Callable[..., None], arguments: Any) -> None:
        if isinstance(arguments.exc_value, Exception):
            self.recorder.note_uncaught(arguments.exc_value)
            hide_own_frames(arguments.exc_value)
            arguments = type(arguments)([*arguments[:2], arguments.exc_value.__traceback__, arguments.thread])
        original(arguments)

    def _remove(self) -> None:
        Observation._current = None
        TAP.listener = None
        set_tapping(False)
        self.recorder.active = False
        self.recorder.shared_memory.stop_tracing()
        for observer in self._stoppable:
            observer.stop()
        self._patches.suspend()


def _run_thread(original: Callable[..., None], thread: threading.Thread) -> None:
    set_tapping(TAP.listener is not None)
    original(thread)


def _repeat_interrupt(original: Callable[..., None], unraisable: Any) -> None:
    """Python drops a Ctrl-C that lands in a finalizer, and ours run all the time."""
    traceback = unraisable.exc_traceback
    if unraisable.exc_type is KeyboardInterrupt and traceback and is_own_file(traceback.tb_frame.f_code.co_filename):
        _thread.start_new_thread(_thread.interrupt_main, ())
    else:
        original(unraisable)


def _look_up_op(original: Callable[..., None], packet: Any, *args: Any, **kwargs: Any) -> None:
    """An op that is defined after the recording started gets its tap when Python first names it."""
    original(packet, *args, **kwargs)
    name = packet._qualified_op_name
    if not name.startswith("aten::"):
        for overload in packet._overload_names:
            TAP.register(f"{name}.{overload}" if overload else name)


def _show_warning(original: Callable[..., None], warning: Any) -> None:
    """PyTorch's warnings name the calling frame. Where that is ours, they are issued again for our caller."""
    if not is_own_file(warning.filename):
        original(warning)
        return
    frames = list(outward(sys._getframe()))
    for frame in frames:
        if is_own_file(frame.f_code.co_filename):
            frame.f_globals.pop("__warningregistry__", None)
    caller = next((frame for frame in frames if not is_own_file(frame.f_code.co_filename)), None)
    if caller is not None:
        scope = caller.f_globals
        registry = scope.setdefault("__warningregistry__", {})
        place = caller.f_code.co_filename, caller.f_lineno
        warnings.warn_explicit(warning.message, warning.category, *place, scope.get("__name__", "<string>"), registry)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=Observation.leave_in_child)
