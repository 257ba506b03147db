import os
import subprocess
from pathlib import Path

import pytest

# Before they are imported, so that their assertions show their values.
pytest.register_assert_rewrite("support")

from support.forking_python import forking_python  # noqa: E402
from support.paths import CASES, ROOT  # noqa: E402
from support.run_store import Program, RunStore  # noqa: E402

SANITIZER_REPORT = 99  # The exit status that `packaging/dev sanitize` asks for.


def pytest_addoption(parser):
    parser.addoption("--only-binary", action="store_true", help="leave out the tests that never run the built program")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--only-binary"):
        os.environ.pop("PYTEST_ADDOPTS", None)  # A pytest that a test starts does not know the option.
        config.hook.pytest_deselected(items=[item for item in items if "binary" not in item.fixturenames])
        items[:] = [item for item in items if "binary" in item.fixturenames]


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
def runs(tmp_path_factory):
    """RETROGRADE_RECORDINGS names a folder in which runs are kept for later tests."""
    folder = os.environ.get("RETROGRADE_RECORDINGS") or tmp_path_factory.mktemp("runs")
    return RunStore(Path(folder).resolve())


@pytest.fixture(scope="session")
def recording_of(runs):
    """Records a script, once, and returns the recording's path. `status` is the exit status to insist on."""

    def record(script, *arguments, options=(), status=None):
        program = Program(script, arguments, tuple(options))
        assert status is None or runs.recorded(program).status == status, runs.recorded(program)
        return runs.recording(program)

    return record


@pytest.fixture(scope="session")
def field_recording(recording_of):
    return lambda name: recording_of(CASES / f"field/{name}.py")


@pytest.fixture(scope="session")
def run_fix(run_retrograde, tmp_path_factory):
    """Runs `retrograde fix` in a folder, with an interpreter that need not import PyTorch again for each run."""
    with forking_python(tmp_path_factory.mktemp("python")) as python:

        def run(folder, *arguments, status=1, **options):
            return run_retrograde("fix", "--python", python, *arguments, cwd=folder, status=status, **options)

        run.python = python
        yield run
