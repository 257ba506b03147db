import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def binary():
    """The path of the built program."""
    return Path(os.environ.get("RETROGRADE_BINARY", ROOT / "build/bin/retrograde")).resolve()


@pytest.fixture(scope="session")
def run_retrograde(binary):
    """Runs the program and returns the finished process. `status` is the exit status to insist on."""

    def run(*arguments, status=None, **options):
        result = subprocess.run([binary, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)
        assert status is None or result.returncode == status, result.stderr
        return result

    return run
