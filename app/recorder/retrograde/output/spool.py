"""Holds text that grows with the run on disk, and not in memory."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

_IN_MEMORY = 1 << 20
_MOST_IN_MEMORY = 64 << 20  # While the disk is full.


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._on_disk = 0
        self._newest = bytearray()
        self.has_lost_some = False

    def size(self) -> int:
        return self._on_disk + len(self._newest)

    def add(self, lines: bytes) -> None:
        if len(self._newest) > _MOST_IN_MEMORY:
            self.has_lost_some = True
        else:
            self._newest += lines
        if len(self._newest) > _IN_MEMORY:
            with contextlib.suppress(OSError):
                self._file = self._file or tempfile.TemporaryFile(buffering=0, dir=self._folder)
                written = os.pwrite(self._file.fileno(), self._newest, self._on_disk)
                self._on_disk += written
                del self._newest[:written]

    def read(self, start: int = 0) -> Iterator[bytes]:
        while self._file is not None and start < self._on_disk:
            piece = os.pread(self._file.fileno(), min(_IN_MEMORY, self._on_disk - start), start)
            if not piece:
                raise OSError(None, "its ledger was cut short")
            start += len(piece)
            yield piece
        yield bytes(self._newest[start - self._on_disk :])

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
