"""Runs scripts in children of one process that has imported PyTorch, which takes seconds each time otherwise."""

import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from support import pretend_device
from support.paths import PACKAGE

SERVER = Path(__file__).with_name("fork_server.py")


@dataclass
class Outcome:
    # Negative for a signal.
    status: int
    stdout: str
    # Without the traceback of an uncaught exception, whose class and text are in `error`.
    stderr: str
    error: str | None

    @property
    def output(self):
        return self.stderr + self.stdout


@functools.cache
def _server(has_device):
    """It ends when this process does, since its input closes."""
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    if has_device:
        environment.update(PRETEND_LIBRARY=str(pretend_device.library()), PYTHONPATH=str(pretend_device.PACKAGES))
    return subprocess.Popen(
        [sys.executable, SERVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    )


def run_forked(script, folder, *arguments, record=None, libraries=(), device=None):
    """Runs a script in `folder`, with `libraries` on its path.

    `record` lists the recorder's options; None runs the script plainly. The recording is folder/run.rgz.
    `device` gives it the pretend GPU: "cuda", "default" to make it the default device, or "mps" with that one's kernels.
    """
    server = _server(device is not None)
    with tempfile.TemporaryDirectory() as scratch:
        stdout, stderr, error = (Path(scratch, name) for name in ("stdout", "stderr", "error"))
        stdout.touch()
        stderr.touch()
        request = {
            "script": script,
            "arguments": arguments,
            "folder": folder,
            "record": record,
            "libraries": [*libraries, PACKAGE],
            "results": scratch,
            "device": device,
        }
        print(json.dumps(request, default=str), file=server.stdin, flush=True)
        answer = server.stdout.readline()
        assert answer, "the process that forks the scripts has ended"
        outcome = Outcome(
            json.loads(answer),
            stdout.read_text(errors="replace"),
            stderr.read_text(errors="replace"),
            error.read_text() if error.exists() else None,
        )
    assert outcome.status is not None, f"{script} ran out of time:\n{outcome.output}"
    assert -outcome.status not in (signal.SIGSEGV, signal.SIGABRT), f"{script} crashed:\n{outcome.output}"
    return outcome
