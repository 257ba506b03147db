"""A zip file that is added to, and can be opened at every moment, even if the process is killed halfway through.

A reader finds the directory through a short record at the very end of the file. So an update first copies the old
record to where the file is going to end, then fills the room before it with new entries and a new directory, and at
last overwrites the record. Nothing that a reader may be using is ever written over. When more than half of the file is
out of use, a new file takes its place.
"""

from __future__ import annotations

import os
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path

from .archive import Entry, add_entry, open_zip, write_zip
from .destination import replacing

_SMALL_FILE = 1 << 18  # Up to this size, writing it anew costs no more than adding to it.
_PAGE = 4096
_END_RECORD = 22
_ZIP64_LOCATOR = 20


class _Staged:
    """Collects what zipfile writes, as if from an offset in a file."""

    def __init__(self, offset: int) -> None:
        self.pieces: list[bytes] = []
        self._offset = offset

    def write(self, data: bytes) -> int:
        self.pieces.append(bytes(data))
        self._offset += len(data)
        return len(data)

    def tell(self) -> int:
        return self._offset

    def flush(self) -> None:
        pass


def _directory(entries: list[zipfile.ZipInfo], offset: int) -> bytes:
    staged = _Staged(offset)
    with open_zip(staged) as archive:
        archive.filelist = entries
    return b"".join(staged.pieces)


class GrowingArchive:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self._entries: dict[str, zipfile.ZipInfo] = {}
        self._size = 0

    def is_open(self) -> bool:
        return self._descriptor is not None

    def is_worth_adding_to(self) -> bool:
        in_use = sum(entry.compress_size for entry in self._entries.values())
        if self._descriptor is None or in_use < _SMALL_FILE or self._size > 2 * in_use:
            return False
        return os.fstat(self._descriptor).st_nlink > 0  # Or somebody has deleted it.

    def rewrite(self, entries: Iterable[Entry]) -> None:
        self.close()
        with replacing(self._path) as file:
            self._entries = {entry.filename: entry for entry in write_zip(file, entries)}
            self._size = file.tell()
            self._descriptor = os.dup(file.fileno())

    def add(self, entries: Iterable[Entry], keeping: Collection[str]) -> None:
        """Afterwards the file holds these entries, and those of its earlier ones that are named."""
        staged = _Staged(self._size)
        with open_zip(staged) as archive:
            for entry in entries:
                add_entry(archive, entry)
            pieces, offset = list(staged.pieces), staged.tell()
        listed = [entry for name, entry in self._entries.items() if name in keeping or name == "mimetype"]
        listed += archive.infolist()
        directory = _directory(listed, offset)
        # A write within one page is never cut short by a signal.
        tail = _END_RECORD + _ZIP64_LOCATOR
        if (offset + len(directory) - 1) % _PAGE < tail:
            pieces.append(bytes(2 * tail))
            offset += 2 * tail
            directory = _directory(listed, offset)
        self._commit([*pieces, directory[:-tail]], directory[-tail:], offset + len(directory))
        self._entries = {entry.filename: entry for entry in listed}

    def _commit(self, pieces: list[bytes], tail: bytes, size: int) -> None:
        descriptor = self._descriptor
        assert descriptor is not None
        try:
            self._write(os.pread(descriptor, len(tail), self._size - len(tail)), size - len(tail))
            offset = self._size
            for piece in pieces:
                self._write(piece, offset)
                offset += len(piece)
            self._write(tail, offset)
        except OSError:
            os.ftruncate(descriptor, self._size)
            raise
        self._size = size

    def _write(self, data: bytes, offset: int) -> None:
        assert self._descriptor is not None
        left = memoryview(data)
        while left:
            left = left[os.pwrite(self._descriptor, left, offset + len(data) - len(left)) :]

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
