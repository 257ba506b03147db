"""Follows the program into its threads, and keeps the recorder out of its warnings and tracebacks."""

from __future__ import annotations

import _thread
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from typing import Any

from ..pytorch.patches import Patches
from ..pytorch.switch import set_tapping
from ..pytorch.tap import TAP
from ..source.files import is_own_file
from ..source.stacks import hide_own_frames, outward
from ..state.recorder import Recorder


class PythonObserver:
    def __init__(self, recorder: Recorder, patches: Patches) -> None:
        self._recorder = recorder
        patches.wrap(threading.Thread, "_bootstrap_inner", self._run_thread)
        patches.wrap(threading, "excepthook", self._report_thread)
        patches.wrap(traceback.TracebackException, "__init__", self._format_error)
        patches.wrap(warnings, "_showwarnmsg", _show_warning)
        patches.wrap(sys, "unraisablehook", _repeat_interrupt)

    def _run_thread(self, original: Callable[..., None], thread: Any) -> None:
        report = thread._invoke_excepthook

        # The program may replace threading.excepthook with its own.
        def note_and_report(_thread: threading.Thread) -> None:
            self._note_death(sys.exc_info()[1], _thread)
            report(_thread)

        thread._invoke_excepthook = note_and_report
        set_tapping(TAP.listener is not None)
        original(thread)

    def _report_thread(self, original: Callable[..., None], arguments: Any) -> None:
        """For threads that started before the recording."""
        self._note_death(arguments.exc_value, arguments.thread)
        original(arguments)

    def _note_death(self, error: BaseException | None, thread: threading.Thread | None) -> None:
        if isinstance(error, Exception) and self._recorder.active:
            with self._recorder.observing():
                hide_own_frames(error)
                self._recorder.ending.note_thread_error(error, getattr(thread, "name", ""))

    def _format_error(self, original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        """`traceback.print_exc` and `logging.exception` come through here."""
        error = sys.exc_info()[1]
        is_being_handled = isinstance(error, Exception) and len(args) > 2 and args[2] is error
        if error is not None and is_being_handled and self._recorder.active and not _is_called_by_recorder():
            with self._recorder.observing():
                self._recorder.ending.note_printed(error)
                hide_own_frames(error)
        original(*args, **kwargs)


def _is_called_by_recorder() -> bool:
    return any(frame.f_code.co_name == "note_problem" for frame in outward(sys._getframe(1)))


def _repeat_interrupt(original: Callable[..., None], unraisable: Any) -> None:
    """Python drops a Ctrl-C that lands in a finalizer, and ours run all the time."""
    entry = unraisable.exc_traceback
    if unraisable.exc_type is KeyboardInterrupt and entry and is_own_file(entry.tb_frame.f_code.co_filename):
        _thread.start_new_thread(_thread.interrupt_main, ())
    else:
        original(unraisable)


def _show_warning(original: Callable[..., None], warning: Any) -> None:
    """PyTorch's warnings name the calling frame. Where that is ours, they are issued again for our caller."""
    if not is_own_file(warning.filename):
        original(warning)
        return
    caller = None
    # From the frame above this one: a frame that refers to itself would keep all its callers' locals alive.
    for frame in outward(sys._getframe(1)):
        if is_own_file(frame.f_code.co_filename):
            frame.f_globals.pop("__warningregistry__", None)
        elif caller is None:
            caller = frame
    if caller is not None:
        scope = caller.f_globals
        registry = scope.setdefault("__warningregistry__", {})
        place = caller.f_code.co_filename, caller.f_lineno
        warnings.warn_explicit(warning.message, warning.category, *place, scope.get("__name__", "<string>"), registry)
