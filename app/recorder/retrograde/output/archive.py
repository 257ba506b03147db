"""Writes the .rgz file, which docs/recording-format.md describes."""

from __future__ import annotations

import json
import os
import platform
import struct
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ..version import FORMAT_VERSION, VERSION
from .destination import MIME_TYPE, replacing

_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":"))


class StoredTensor(NamedTuple):
    dtype: str  # As safetensors names it.
    shape: tuple[int, ...]
    data: bytes


class Entry(NamedTuple):
    name: str
    pieces: Iterable[bytes]
    is_compressed: bool = True


def to_json(value: object) -> bytes:
    return _ENCODER.encode(value).encode("utf-8", "replace")


def manifest_entry(fields: dict[str, Any]) -> Entry:
    versions = {"version": FORMAT_VERSION, "recorder": VERSION, "python": platform.python_version()}
    return Entry("manifest.json", [to_json({"format": "retrograde-recording", **versions, **fields})])


def values_entry(name: str, values: dict[str, StoredTensor]) -> Entry:
    header = {}
    offset = 0
    for key, tensor in values.items():
        end = offset + len(tensor.data)
        header[key] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [offset, end]}
        offset = end
    text = to_json(header)
    text += b" " * (-len(text) % 8)
    # Left uncompressed: floating-point data hardly shrinks, and trying would take longer than many runs.
    return Entry(name, [struct.pack("<Q", len(text)) + text, *(tensor.data for tensor in values.values())], False)


class _WholeWrites:
    """An unbuffered file may take only a part of what it is given, which zipfile does not expect."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, data: bytes) -> int:
        left = memoryview(data)
        while left:
            left = left[self._file.write(left) :]
        return len(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def open_zip(file: Any) -> zipfile.ZipFile:
    return zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=3)


def add_entry(archive: zipfile.ZipFile, entry: Entry) -> None:
    with archive.open(entry.name if entry.is_compressed else zipfile.ZipInfo(entry.name), "w", force_zip64=True) as out:
        for piece in _gathered(entry.pieces):
            out.write(piece)


def _gathered(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Joins small pieces, since each write is a system call."""
    small = bytearray()
    for piece in pieces:
        if len(small) + len(piece) > 1 << 16:
            yield bytes(small)
            small.clear()
        if len(piece) > 1 << 16:
            yield piece
        else:
            small += piece
    yield bytes(small)


def write_zip(file: BinaryIO, entries: Iterable[Entry]) -> list[zipfile.ZipInfo]:
    with open_zip(_WholeWrites(file)) as archive:
        # First and uncompressed, so that the type of the file shows at a fixed offset.
        archive.writestr("mimetype", MIME_TYPE, zipfile.ZIP_STORED)
        for entry in entries:
            add_entry(archive, entry)
    return archive.infolist()


def write_archive(path: Path, entries: Iterable[Entry]) -> None:
    """Writes a finished recording, whole or not at all."""
    with replacing(path) as file:
        write_zip(file, entries)
        os.fsync(file.fileno())
