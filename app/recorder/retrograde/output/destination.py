"""Where a recording goes, and what it may replace there."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

MIME_TYPE = b"application/x-retrograde-recording"
_MIME_OFFSET = 38
# Zip, pickle, NumPy, gzip, HDF5, PNG, PDF, and programs.
_OTHER_SIGNATURES = (
    b"PK\x03\x04",
    b"\x80",
    b"\x93NUMPY",
    b"\x1f\x8b",
    b"\x89HDF",
    b"\x89PNG",
    b"%PDF",
    b"\x7fELF",
    b"#!",
)


def path_for_rank(path: Path) -> Path:
    """Under torchrun every rank gets the same command line, so each adds its number to the name."""
    rank = os.environ.get("RANK", "")
    if not rank.isdigit() or os.environ.get("WORLD_SIZE", "1") == "1" or path.stem.endswith(f".rank{rank}"):
        return path
    return path.with_name(f"{path.stem}.rank{rank}{path.suffix}")


def _why_not_replace(target: Path) -> str | None:
    try:
        mode = target.stat().st_mode
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(mode):
        return "it is a folder"
    if not stat.S_ISREG(mode):
        return "it is a device, a pipe or a socket"
    if not os.access(target, os.W_OK):
        return "it is read-only"
    with open(target, "rb") as file:
        start = file.read(_MIME_OFFSET + len(MIME_TYPE))
    is_recording = start[_MIME_OFFSET:] == MIME_TYPE
    is_placeholder = not start and target.suffix not in (".py", ".pyi", ".ipynb")
    is_damaged_recording = target.suffix == ".rgz" and not start.startswith(_OTHER_SIGNATURES)
    if is_recording or is_placeholder or is_damaged_recording:
        return None
    return "it exists, and is not a recording"


def require_replaceable(path: Path) -> Path:
    """The file that a path leads to. Raises OSError, with the reason, unless a recording may be written there."""
    target = Path(os.path.realpath(path))
    # The path itself is looked at too, since a link such as /dev/stdout may resolve to a name that does not exist.
    reason = _why_not_replace(target if target.exists() else path)
    if reason is None and not target.parent.is_dir():
        reason = "its folder does not exist"
    if reason is None and not os.access(target.parent, os.W_OK):
        reason = "its folder is not writable"
    if reason is not None:
        raise OSError(None, reason)
    return target


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once it is whole. Links are followed, and the mode is kept."""
    target = require_replaceable(path)
    partial = target.with_name(f".{target.name[:100]}.{os.getpid()}.part")
    unnamed = _open_unnamed(target.parent)
    try:
        # Unbuffered, or a child that is forked meanwhile would write the buffer again.
        with open(partial if unnamed is None else unnamed, "w+b", buffering=0) as file:
            with contextlib.suppress(OSError):
                os.chmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            yield file
            if unnamed is not None:
                _give_name(unnamed, partial)
        os.replace(partial, target)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _open_unnamed(folder: Path) -> int | None:
    """A file without a name leaves nothing behind if the process is killed. Not every system has them."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    return None


def _give_name(descriptor: int, path: Path) -> None:
    path.unlink(missing_ok=True)
    folder = os.open("/proc/self/fd", os.O_RDONLY)
    try:
        os.link(str(descriptor), path, src_dir_fd=folder, follow_symlinks=True)
    finally:
        os.close(folder)
