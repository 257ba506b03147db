import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.paths import ROOT

SANITIZER_REPORT = 99  # The exit status that `packaging/dev sanitize` asks for.


@pytest.fixture(scope="session")
def binary():
    """The path of the built program."""
    return Path(os.environ.get("RETROGRADE_BINARY", ROOT / "build/bin/retrograde")).resolve()


@pytest.fixture(scope="session")
def run_retrograde(binary):
    """Runs the program and returns the finished process. `status` is the exit status to insist on."""

    def run(*arguments, status=None, **options):
        result = subprocess.run([binary, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)
        assert result.returncode != SANITIZER_REPORT, result.stderr
        assert status is None or result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def field_recording(run_retrograde, tmp_path_factory):
    """Records a script of tests/cases/field, once, and returns the recording's path."""
    folder = tmp_path_factory.mktemp("field")

    def record(name):
        path = folder / f"{name}.rgz"
        if not path.exists():
            run_retrograde("record", "--python", sys.executable, "-o", path, ROOT / f"tests/cases/field/{name}.py")
        return path

    return record
