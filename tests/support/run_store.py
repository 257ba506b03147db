"""Keeps recordings and the outcomes of runs, so that tests that want the same one make it once."""

import dataclasses
import fcntl
import functools
import hashlib
import importlib.metadata
import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from support import pretend_device
from support.forked_runs import SERVER, Outcome, run_forked
from support.jobs import record_job
from support.paths import PACKAGE


@dataclass(frozen=True)
class Program:
    script: Path
    arguments: tuple = ()
    # The recorder's options.
    options: tuple = ()
    # Folders of installed packages.
    libraries: tuple = ()
    # Runs a copy of the script in the working folder, away from whatever stands beside the original.
    is_copied: bool = False
    # The pretend GPU, as run_forked takes it.
    device: str = None


@functools.cache
def _digest(path):
    """Of a file, or of all the files in a folder."""
    digest = hashlib.sha256()
    for file in [path] if path.is_file() else sorted(path.rglob("*")):
        if file.is_file() and "__pycache__" not in file.parts:
            digest.update(bytes(file) + file.read_bytes())
    return digest.hexdigest()


class RunStore:
    """Several processes may share one. A change to the script, its libraries, the recorder or PyTorch runs it anew."""

    def __init__(self, folder):
        self.folder = folder
        self.tools = [sys.executable, importlib.metadata.version("torch"), _digest(PACKAGE), _digest(SERVER)]

    def plain(self, program):
        return self._run(program, "plain", record=None)

    def recorded(self, program):
        return self._run(program, "recorded", record=program.options)

    def recording(self, program):
        """The path of the recording, which no test may change."""
        outcome = self.recorded(program)
        path = self._entry(program) / "work/run.rgz"
        assert path.exists(), f"{program.script} left no recording: {outcome}"
        return path

    def job(self, program, ranks):
        """The recordings of all the processes of a job."""
        work = self._entry(program) / f"job{ranks}"
        work.mkdir(parents=True, exist_ok=True)
        with open(work / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (work / "log").exists():
                result = record_job(work, Path(shutil.copy(program.script, work)).name, *program.arguments, ranks=ranks)
                (work / "log").write_text(result.stdout + result.stderr)
        recordings = sorted(work.glob("run*.rgz"))
        assert recordings, (work / "log").read_text()
        return recordings

    def _entry(self, program):
        sources = [_digest(path) for path in (program.script, *program.libraries)]
        sources += [_digest(pretend_device.SOURCE), _digest(pretend_device.PACKAGES)] if program.device else []
        key = hashlib.sha256(repr([program, sources, self.tools]).encode()).hexdigest()
        return self.folder / f"{program.script.stem}-{key[:16]}"

    def _run(self, program, name, record):
        entry = self._entry(program)
        work, result = entry / "work", entry / f"{name}.json"
        work.mkdir(parents=True, exist_ok=True)
        with open(entry / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not result.exists():
                script = program.script
                if program.is_copied:
                    script = Path(shutil.copy(script, work)).name
                outcome = run_forked(
                    script, work, *program.arguments, record=record, libraries=program.libraries, device=program.device
                )
                result.write_text(json.dumps(dataclasses.asdict(outcome)))
            return Outcome(**json.loads(result.read_text()))
