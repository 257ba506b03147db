"""Says how far saving has got, once it takes long enough to be noticed."""

from __future__ import annotations

import contextlib
import os
import sys
import time

_PATIENCE = 1.0
_PATIENCE_OF_A_LOG = 5.0
_SECONDS_BETWEEN_LINES = 10.0
_SECONDS_BETWEEN_REDRAWS = 0.2


class Progress:
    def __init__(self, label: str) -> None:
        self._label = label
        self._next = time.monotonic() + (_PATIENCE if os.isatty(2) else _PATIENCE_OF_A_LOG)
        self._is_drawn = False

    def show(self, fraction: float) -> None:
        now = time.monotonic()
        if now < self._next:
            return
        text = f"retrograde: {self._label}: {fraction:.0%}"
        with contextlib.suppress(OSError, ValueError, AttributeError):  # The script may have closed it.
            self._is_drawn = sys.stderr.isatty()
            print(f"\r{text}" if self._is_drawn else f"{text}\n", end="", file=sys.stderr, flush=True)
        self._next = now + (_SECONDS_BETWEEN_REDRAWS if self._is_drawn else _SECONDS_BETWEEN_LINES)

    def clear(self) -> None:
        if self._is_drawn:
            with contextlib.suppress(OSError, ValueError):
                print("\r\x1b[K", end="", file=sys.stderr, flush=True)
