"""The public face of the recorder. Nothing here imports PyTorch before a recording starts."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
import warnings
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from .output.archive import Contents, write_archive
from .source.stacks import hide_own_frames
from .version import OLDEST_TORCH

if TYPE_CHECKING:
    from .observation import Observation

DEFAULT_VALUES = "512MB"
_UNITS = {"b": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


class RecordingError(RuntimeError):
    """A recording cannot start."""


def parse_size(text: str) -> int:
    """The bytes in a size such as "64MB". A bare number is in bytes."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmg])i?b?|b)?", text.strip().lower())
    if match is None:
        raise ValueError(f"{text!r} is not a size: write it like 512MB, 2GB or 0")
    return int(float(match[1]) * _UNITS[match[2] or "b"])


def require_torch() -> None:
    """Raises RecordingError unless this Python has a PyTorch that can be recorded. Does not import it."""
    version = getattr(sys.modules.get("torch"), "__version__", None)
    if version is None:
        spec = importlib.util.find_spec("torch")
        if spec is None or spec.origin is None:
            raise RecordingError(f"{sys.executable} has no PyTorch. Record with the Python that runs your script.")
        version = _installed_version(Path(spec.origin).with_name("version.py"))
    numbers = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
    if numbers and numbers < OLDEST_TORCH:
        oldest = ".".join(map(str, OLDEST_TORCH))
        raise RecordingError(f"{sys.executable} has PyTorch {version}, and recording needs {oldest} or later.")


def _installed_version(file: Path) -> str:
    try:
        match = re.search(r"^__version__\b.*?['\"](.+?)['\"]", file.read_text(encoding="utf-8"), re.MULTILINE)
    except OSError:
        return ""
    return match[1] if match else ""


def _path_for_rank(path: Path) -> Path:
    """Under torchrun every rank gets the same command line, so each adds its number to the name."""
    rank = os.environ.get("RANK", "")
    if not rank.isdigit() or os.environ.get("WORLD_SIZE", "1") == "1" or path.stem.endswith(f".rank{rank}"):
        return path
    return path.with_name(f"{path.stem}.rank{rank}{path.suffix}")


class Recording:
    """One recording. Use it as a context manager, or call start(), stop() and save()."""

    def __init__(self, path: str | os.PathLike[str], *, values: int, eager: bool = False) -> None:
        self.path = _path_for_rank(Path(path).absolute())
        self._values = values
        self._eager = eager
        self._observation: Observation | None = None
        self._contents = Contents()

    def require_writable(self) -> None:
        """Raises RecordingError now for a path that would fail at the end of a long run."""
        if self.path.is_dir():
            raise RecordingError(f"cannot write {self.path}: it is a folder")
        if not self.path.parent.is_dir():
            raise RecordingError(f"cannot write {self.path}: its folder does not exist")
        if not os.access(self.path.parent, os.W_OK):
            raise RecordingError(f"cannot write {self.path}: its folder is not writable")

    def start(self) -> bool:
        """Starts observing. Returns False, with a warning, inside another recording, which simply goes on."""
        require_torch()
        from .observation import Observation

        if Observation.running():
            warnings.warn(f"{self.path.name} is not recorded: another recording is running", stacklevel=3)
            return False
        self._observation = Observation(self._values, eager=self._eager)
        return True

    def note_end(self, error: BaseException | None, variables: dict[str, Any] | None = None) -> None:
        """Says how the recorded code ended. `variables` give names to the tensors that are still alive."""
        if self._observation is not None:
            self._observation.recorder.note_end(error, variables)
        if error is not None:
            hide_own_frames(error)

    def note_signal(self, number: int) -> None:
        if self._observation is not None:
            self._observation.recorder.ending = {"how": "signal", "signal": number}

    def stop(self) -> None:
        if self._observation is not None:
            self._contents = self._observation.stop()
            self._observation = None

    def failed_in_autograd(self) -> bool:
        """Whether the stopped recording ends in an error that came out of autograd."""
        return self._contents.failed_in_autograd

    def save(self) -> bool:
        """Writes the file, whole or not at all. A failure is reported on standard error and never raised."""
        try:
            write_archive(self.path, self._contents)
        except (OSError, MemoryError) as error:
            reason = getattr(error, "strerror", None) or type(error).__name__
            print(f"retrograde: cannot write {self.path}: {reason}", file=sys.stderr)
            return False
        finally:
            self._contents = Contents()
        return True

    def __enter__(self) -> Recording:
        self.require_writable()
        self.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._observation is not None:
            self.note_end(error)
            self.stop()
            self.save()


def record(
    path: str | os.PathLike[str] = "run.rgz", *, values: int | str = DEFAULT_VALUES, eager: bool = False
) -> Recording:
    """Records the body of a `with` statement into `path`, whether it ends well or raises.

    `values` is the budget for tensor values: bytes, or a size such as "64MB". `eager` runs `torch.compile` regions
    uncompiled, so that the recording shows their ops.
    """
    return Recording(path, values=parse_size(values) if isinstance(values, str) else values, eager=eager)
