"""Asks the `retrograde` program about a recording. The recorder works without that program."""

from __future__ import annotations

import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

_PATIENCE_SECONDS = 120


def _ask(*arguments: str) -> subprocess.CompletedProcess[str] | None:
    program = shutil.which("retrograde")
    if program is None:
        return None
    try:
        return subprocess.run(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_PATIENCE_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None


def verdict_of(recording: Path, *flags: str) -> str:
    """What `retrograde check` prints, or else where the file is."""
    answer = _ask("check", *flags, str(recording))
    if answer is None:
        command = shlex.join(["retrograde", "check", *flags, str(recording)])
        return f"The recording is {recording}. For its verdict, run this where Retrograde is installed:\n  {command}"
    return f"{(answer.stdout or answer.stderr).rstrip()}\n\nThe recording is {recording}."


def picture_of(recording: Path) -> bytes | None:
    """The graph as a PNG, around the first finding if there is one."""
    with tempfile.TemporaryDirectory() as folder:
        picture = Path(folder) / "graph.png"
        _ask("report", "-o", str(picture), str(recording))
        return picture.read_bytes() if picture.exists() else None
