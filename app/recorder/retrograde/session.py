"""The public face of the recorder. Nothing here imports PyTorch before a recording starts."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import os
import re
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from .options import DEFAULT_VALUES, Options, parse_iterations, parse_size
from .output.archive import Entry, manifest_entry, values_entry, write_archive
from .output.destination import path_for_rank, require_replaceable
from .output.family import Family
from .output.progress import Progress
from .pytorch.private_names import NAMES, MissingName, require
from .source.files import Sources, adopt_packages
from .source.secrets import Secrets
from .source.stacks import hide_own_frames
from .verdict import verdict_of
from .version import OLDEST_TORCH, VERSION

if TYPE_CHECKING:
    from .observation import Observation


class RecordingError(RuntimeError):
    """A recording cannot start."""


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


def _say(text: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # The script may have closed it, or the terminal be gone.
        print(f"retrograde: {text}", file=sys.stderr)


class Recording:
    """One recording. Use it as a context manager, or call start(), stop() and save().

    As a context manager it also writes the file as it goes, so that a killed process leaves one.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        values: int,
        eager: bool = False,
        own: str | Iterable[str] = (),
        iterations: str | slice | None = None,
    ) -> None:
        self.path = path_for_rank(Path(path).absolute())
        self.sources = Sources()
        self._family = Family()
        packages = (own,) if isinstance(own, str) else tuple(own)
        self._options = Options(values, eager, packages, parse_iterations(iterations))
        self._secrets: Secrets | None = None
        self._observation: Observation | None = None
        self._is_running = False
        self._has_nothing_to_save = False
        self._has_failed = False

    def require_writable(self) -> None:
        """Raises RecordingError now for a path that would fail at the end of a long run, or must not be replaced."""
        try:
            require_replaceable(self.path)
        except OSError as error:
            raise RecordingError(f"cannot write {self.path}: {error.strerror}") from None

    def become_child(self, path: str, family: str, parents_rank: str | None) -> None:
        """It leaves a file only if it trains, or is a rank."""
        self.path = Path(path)
        self._family = Family(family)
        if os.environ.get("RANK") == parents_rank:
            self._family.launched = None

    def prepare(self, command: list[str], is_module: bool = False) -> None:
        """Does what need not wait for PyTorch to be imported."""
        try:
            adopt_packages(self._options.own)
        except ValueError as error:
            raise RecordingError(str(error)) from None
        self._options = dataclasses.replace(self._options, is_module=is_module)
        self._secrets = Secrets(command)
        self.sources.watch_imports()

    def start(self, *, as_it_goes: bool = False) -> bool:
        """Starts observing. Returns False, and says why, inside another recording or under an unsupported PyTorch."""
        require_torch()
        try:
            require(NAMES)
            from .observation import Observation
        except Exception as error:
            self._give_up(error)
            return False
        if Observation.running():
            warnings.warn(f"{self.path.name} is not recorded: another recording is running", stacklevel=3)
            return False
        if self._secrets is None:
            self.prepare(sys.argv)
        assert self._secrets is not None
        try:
            self._observation = Observation(
                self.path, self._options, self.sources, self._secrets, self._family, self._give_up
            )
        except Exception as error:
            self._give_up(error)
            return False
        self._is_running = True
        self._has_nothing_to_save = self._has_failed = False
        if as_it_goes:
            self._observation.write_as_it_goes()
        return True

    def note_end(self, error: BaseException | None, variables: dict[str, Any] | None = None) -> None:
        """Says how the recorded code ended. `variables` give names to the tensors that are still alive."""
        if self._observation is not None and self._is_running:
            self._observation.recorder.note_end(error, variables)
        if error is not None:
            self._has_failed = not isinstance(error, SystemExit) or bool(error.code)
            hide_own_frames(error)

    def note_exit(self, status: int) -> None:
        """The process is about to leave through os._exit."""
        if self._observation is not None and self._is_running:
            with self._observation.recorder.observing():
                self._observation.recorder.ending.note_exit(status, sys.exc_info()[1])

    def note_signal(self, number: int) -> None:
        self._has_failed = True
        if self._observation is not None:
            recorder = self._observation.recorder
            recorder.ending.note_signal(number, recorder.here())

    def save_from_aside(self, signal: int) -> None:
        """Brings the unfinished file up to date. Any thread may call it."""
        if self._observation is not None and self._observation.stream is not None:
            self._observation.stream.write_last({"how": "signal", "signal": signal})

    def stop(self) -> None:
        self.sources.stop_watching()
        if self._observation is not None and self._is_running:
            self._is_running = False
            self._observation.stop()

    def has_ops(self) -> bool:
        return self._observation is not None and self._observation.recorder.has_ops()

    def failed_in_autograd(self) -> bool:
        """Whether the stopped recording ends in an error that came out of autograd."""
        return self._observation is not None and self._observation.recorder.ending.failed_in_autograd

    def save(self) -> bool:
        """Writes the file, whole or not at all. A failure is reported on standard error and never raised."""
        self.stop()
        has_ops = self.has_ops()
        observation, self._observation = self._observation, None
        progress = Progress(f"saving {self.path.name}")
        try:
            if self._has_nothing_to_save:
                return False
            self._has_nothing_to_save = True
            if self._family.is_child and not (observation and observation.contents.is_worth_a_file()):
                return False
            is_of_job = observation is not None and observation.contents.job() is not None
            if self._has_failed and not has_ops and not is_of_job and self.path.exists() and self.path.stat().st_size:
                _say(f"{self.path.name} is left as it was, since the script ended before its first op")
                return False
            entries = observation.contents.finished_entries(progress.show) if observation else self._no_entries()
            write_archive(self.path, entries)
        except Exception as error:
            _say(f"cannot write {self.path}: {getattr(error, 'strerror', None) or repr(error)}")
            return False
        finally:
            progress.clear()
            if observation is not None:
                observation.contents.release()
        return True

    def _no_entries(self) -> list[Entry]:
        """Those of a script that never imported PyTorch."""
        tables: dict[str, Any] = {
            "files": [],
            "frames": [],
            "stacks": [],
            "names": {},
            "parameters": {},
            "problems": [],
        }
        ending = {"how": "exit", "status": 1} if self._has_failed else {"how": "finished"}
        manifest = {"command": self._secrets.command if self._secrets else [], "ending": ending, **tables}
        return [Entry("events.jsonl", []), values_entry("values.safetensors", {}), manifest_entry(manifest)]

    def _give_up(self, error: Exception) -> None:
        """The program must not die of a PyTorch that has changed under the recorder."""
        reason = str(error) if isinstance(error, MissingName) else f"the recorder meets {error!r}"
        version = getattr(sys.modules.get("torch"), "__version__", "")
        _say(f"PyTorch {version} is not supported by Retrograde {VERSION}: {reason}. The program goes on unrecorded.")
        self._has_nothing_to_save = self._observation is None or not self._observation.recorder.has_ops()
        if self._observation is not None:
            self._observation.recorder.problems.append(f"it stopped early, since {reason}")
        self.stop()

    def __enter__(self) -> Recording:
        self.require_writable()
        self.start(as_it_goes=True)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._observation is not None and self._observation.is_in_this_process():
            self.note_end(error)
            if self.save() and isinstance(error, Exception):
                _say(f"the recorded block failed.\n{verdict_of(self.path)}")


def record(
    path: str | os.PathLike[str] = "run.rgz",
    *,
    values: int | str = DEFAULT_VALUES,
    eager: bool = False,
    own: str | Iterable[str] = (),
    iterations: str | slice | None = None,
) -> Recording:
    """Records the body of a `with` statement into `path`, whether it ends well or raises.

    If it raises, the verdict is printed on standard error.

    `values` is the budget for tensor values: bytes, or a size such as "64MB". `eager` runs `torch.compile` regions
    uncompiled, so that the recording shows their ops. `own` names installed packages that count as your code.
    `iterations` limits the recording of ops to a range such as "300:310", or to "none".
    """
    budget = parse_size(values) if isinstance(values, str) else values
    return Recording(path, values=budget, eager=eager, own=own, iterations=iterations)
