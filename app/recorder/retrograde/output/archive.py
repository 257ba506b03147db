"""Writes the .rgz file, which docs/recording-format.md describes."""

from __future__ import annotations

import contextlib
import json
import os
import platform
import struct
import sys
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..version import FORMAT_VERSION, VERSION

_LINES_PER_WRITE = 2048


@dataclass
class StoredTensor:
    dtype: str  # As safetensors names it.
    shape: tuple[int, ...]
    data: bytes


@dataclass
class Contents:
    """What goes into the file. `values`, `sources` and `manifest` are complete once `events` has been read."""

    events: Iterable[dict[str, Any]] = ()
    values: dict[str, StoredTensor] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    manifest: dict[str, Any] = field(default_factory=dict)
    failed_in_autograd: bool = False


def write_archive(path: Path, contents: Contents) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with open(partial, "wb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
                # First and uncompressed, so that the type of the file shows at a fixed offset.
                archive.writestr("mimetype", "application/x-retrograde-recording", zipfile.ZIP_STORED)
                _write_events(archive, contents.events)
                _write_values(archive, contents.values)
                for name, text in contents.sources.items():
                    archive.writestr(name, text.encode("utf-8", "replace"))
                archive.writestr("manifest.json", _encode(_manifest(contents)))
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":"))


def _encode(value: object) -> bytes:
    return _ENCODER.encode(value).encode("utf-8", "replace")


def _manifest(contents: Contents) -> dict[str, Any]:
    return {
        "format": "retrograde-recording",
        "version": FORMAT_VERSION,
        "recorder": VERSION,
        "python": platform.python_version(),
        "command": sys.argv,
        **contents.manifest,
    }


def _write_events(archive: zipfile.ZipFile, events: Iterable[dict[str, Any]]) -> None:
    with archive.open("events.jsonl", "w", force_zip64=True) as entry:
        lines = []
        for event in events:
            lines.append(_encode(event) + b"\n")
            if len(lines) == _LINES_PER_WRITE:
                entry.write(b"".join(lines))
                lines.clear()
        entry.write(b"".join(lines))


def _write_values(archive: zipfile.ZipFile, values: dict[str, StoredTensor]) -> None:
    header = {}
    offset = 0
    for key, tensor in values.items():
        end = offset + len(tensor.data)
        header[key] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [offset, end]}
        offset = end
    text = _encode(header)
    text += b" " * (-len(text) % 8)
    # Left uncompressed: floating-point data hardly shrinks, and trying would take longer than many runs.
    with archive.open(zipfile.ZipInfo("values.safetensors"), "w", force_zip64=True) as entry:
        entry.write(struct.pack("<Q", len(text)) + text)
        for tensor in values.values():
            entry.write(tensor.data)
