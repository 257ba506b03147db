"""Runs a script as `python SCRIPT` would, and writes the recording however the process ends."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import functools
import importlib.machinery
import os
import runpy
import signal
import sys
from collections.abc import Callable
from types import ModuleType
from typing import NoReturn

from .session import Recording, RecordingError, require_torch
from .signals import EndingSignals
from .source.imports import ImportWatcher


def prepare_run(
    recording: Recording, command_line: list[str], *, is_module: bool, announce: bool
) -> Callable[[], None]:
    """Checks what can be checked before the script starts, and returns the function that runs it."""
    require_torch()
    recording.require_writable()
    target = command_line[0]
    source = b"" if is_module else _read(target)
    if not is_module and recording.path.exists() and recording.path.samefile(target):
        raise RecordingError(f"cannot write {recording.path}: it is the script")
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(target))
    recording.prepare(command_line, is_module)
    if not is_module:
        recording.sources.loaded(os.path.abspath(target), source)

    def run() -> None:
        sys.argv = list(command_line)
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main)["__builtins__"] = builtins
        _start(recording, announce)
        try:
            if is_module:
                runpy._run_module_as_main(target)  # type: ignore[attr-defined]
            else:
                _execute(source, os.path.abspath(target), main)
        except BaseException as error:
            recording.note_end(error, vars(main))
            if not isinstance(error, SystemExit):
                _report_uncaught(error)
            raise
        recording.note_end(None, vars(main))

    return run


def record_call(recording: Recording, command_line: list[str], call: Callable[[], None]) -> None:
    """For the `run` of a process that `multiprocessing` has started."""
    recording.prepare(command_line)
    _start(recording, announce=False)
    try:
        call()
    except BaseException as error:
        recording.note_end(error)
        raise
    recording.note_end(None)


def _start(recording: Recording, announce: bool) -> None:
    _save_at_exit(recording, announce)
    # Scripts set variables such as CUDA_VISIBLE_DEVICES before their import of PyTorch, so that import is theirs.
    start = functools.partial(recording.start, as_it_goes=True)
    if "torch" in sys.modules:
        start()
    else:
        ImportWatcher("torch", after=start).install()


def _read(script: str) -> bytes:
    try:
        with open(script, "rb") as file:
            return file.read()
    except OSError as error:
        raise RecordingError(f"cannot open {script}: {error.strerror}") from error


def _execute(source: bytes, path: str, main: ModuleType) -> None:
    vars(main).update(__file__=path, __cached__=None, __loader__=importlib.machinery.SourceFileLoader("__main__", path))
    exec(compile(source, path, "exec", dont_inherit=True), vars(main))


def _report_uncaught(error: BaseException) -> None:
    """Prints the traceback without our frames. The interpreter still gets the error, and sets the exit status."""
    sys.excepthook(type(error), error, error.__traceback__)
    sys.excepthook = lambda *_: None


def _save_at_exit(recording: Recording, announce: bool) -> None:
    owner = os.getpid()
    exit_at_once = os._exit
    saved = False

    def save() -> None:
        nonlocal saved
        if saved or os.getpid() != owner:
            return
        saved = True
        with contextlib.suppress(ValueError):  # Not in the main thread.
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second Ctrl-C must not cost the recording.
        if recording.save() and announce:
            with contextlib.suppress(OSError, ValueError):
                print(f"retrograde: wrote {recording.path}", file=sys.stderr)

    def save_and_exit(status: int) -> NoReturn:
        if os.getpid() == owner:
            recording.note_exit(status)
            save()
        exit_at_once(status)

    def save_for_signal(number: int) -> bool:
        if saved:
            return False  # The process is already on its way out, and the file may be half written.
        recording.note_signal(number)
        save()
        return True

    # Registered first, so it runs after the script's threads have ended and its own exit handlers have run.
    atexit.register(save)
    os._exit = save_and_exit
    EndingSignals(save_for_signal, recording.save_from_aside)
