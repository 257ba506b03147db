"""Saves the recording when a signal is about to end the process, without the program seeing a handler.

A job that checkpoints on SIGTERM calls the earlier handler if there is one, so there must seem to be none.
"""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import functools
import math
import os
import signal
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_GRACE = 0.5  # Seconds for the main thread to get to the handler.


class EndingSignals:
    """`save` is called in the main thread. If that is stuck in native code, `save_from_aside` is called in another."""

    def __init__(self, save: Callable[[int], bool], save_from_aside: Callable[[int], None]) -> None:
        self._save = save
        self._save_from_aside = save_from_aside
        self._handler = self._handle
        self._is_active = True
        self._is_handling = False
        self._restored_at = -math.inf
        self._set, self._get, self._set_wakeup = signal.signal, signal.getsignal, signal.set_wakeup_fd
        for number in _ENDING_SIGNALS:
            if self._get(number) == signal.SIG_DFL:
                self._set(number, self._handler)
        self._wakeup = -1
        self._replace("signal", self._set_handler)
        self._replace("getsignal", lambda signalnum: self._as_seen(self._get(signalnum)))
        if hasattr(os, "register_at_fork"):
            self._watch()
            os.register_at_fork(after_in_child=self._leave)

    @staticmethod
    def _replace(name: str, replacement: Callable[..., Any]) -> None:
        setattr(signal, name, functools.wraps(getattr(signal, name))(lambda *args, **kw: replacement(*args, **kw)))

    def _as_seen(self, handler: Any) -> Any:
        return signal.SIG_DFL if handler is self._handler else handler

    def _set_handler(self, signalnum: int, handler: Any) -> Any:
        is_ours = self._is_active and signalnum in _ENDING_SIGNALS and handler is signal.SIG_DFL
        if is_ours:
            self._restored_at = time.monotonic()
        return self._as_seen(self._set(signalnum, self._handler if is_ours else handler))

    def _set_wakeup_fd(self, descriptor: int, /, **options: Any) -> int:
        earlier = self._set_wakeup(self._wakeup if descriptor == -1 else descriptor, **options)
        return -1 if earlier == self._wakeup else earlier

    def _handle(self, number: int, _frame: FrameType | None) -> None:
        self._is_handling = True
        if self._save(number):
            self._set(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)

    def _watch(self) -> None:
        """Python's own handler writes the signal's number to this pipe at once, wherever the main thread is."""
        readable, self._wakeup = os.pipe()
        os.set_blocking(self._wakeup, False)
        if (earlier := self._set_wakeup(self._wakeup, warn_on_full_buffer=False)) != -1:
            self._set_wakeup(earlier)
        self._replace("set_wakeup_fd", self._set_wakeup_fd)
        _thread.start_new_thread(self._wait, (readable,))

    def _wait(self, readable: int) -> None:
        with contextlib.suppress(OSError):
            while received := os.read(readable, 1):
                number = received[0]
                if number not in _ENDING_SIGNALS or self._get(number) is not self._handler:
                    continue
                # The program's own handler may have taken the signal, and at once put back the default.
                is_for_us = time.monotonic() - self._restored_at > _GRACE
                time.sleep(_GRACE)
                if is_for_us and not self._is_handling:
                    self._save_from_aside(number)
                    ctypes.pythonapi.PyOS_setsig(number, None)  # signal.signal works only in the main thread.
                    os.kill(os.getpid(), number)

    def _leave(self) -> None:
        self._is_active = False
        if (earlier := self._set_wakeup(-1)) != self._wakeup:
            self._set_wakeup(earlier)
        self._wakeup = -1
        for number in _ENDING_SIGNALS:
            if self._get(number) is self._handler:
                self._set(number, signal.SIG_DFL)
