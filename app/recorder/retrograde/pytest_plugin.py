"""`pytest --retrograde` keeps a recording of each test that fails, and puts its verdict in the failure's report."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from .options import DEFAULT_VALUES, parse_size
from .session import Recording, RecordingError, require_torch
from .verdict import verdict_of

_USUAL_FOLDER = "retrograde-recordings"
_PROPERTY = "retrograde_recording"
_MAX_NAME = 150


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("retrograde")
    group.addoption(
        "--retrograde",
        metavar="=DIR",
        nargs="?",
        const=_USUAL_FOLDER,
        help=f"record the tests that fail and report their verdicts; the files go to DIR (default: {_USUAL_FOLDER})",
    )
    group.addoption(
        "--retrograde-values",
        metavar="SIZE",
        default=DEFAULT_VALUES,
        help="the budget for tensor values in each recording (default: %(default)s)",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, parser: pytest.Parser, args: list[str]) -> None:
    """What follows a bare `--retrograde` is a test to run, which argparse would take for the folder."""
    if "--retrograde" in args:
        args[:] = [f"--retrograde={_USUAL_FOLDER}" if word == "--retrograde" else word for word in args]
        early_config.known_args_namespace.file_or_dir = parser.parse_known_args(args).file_or_dir


def pytest_configure(config: pytest.Config) -> None:
    folder = config.getoption("retrograde")
    if folder is None:
        return
    try:
        require_torch()
        values = parse_size(config.getoption("retrograde_values"))
        path = Path(folder).absolute()
        path.mkdir(parents=True, exist_ok=True)
    except (RecordingError, ValueError, OSError) as error:
        raise pytest.UsageError(f"--retrograde: {error}") from error
    config.pluginmanager.register(_TestRecorder(path, values), "retrograde-recorder")


def _file_name(test: str) -> str:
    """The digest tells apart tests whose names differ only in what a file name cannot hold."""
    readable = re.sub(r"[^\w.-]+", "-", test).strip("-.").encode()[-_MAX_NAME:].decode(errors="ignore")
    return f"{readable}-{hashlib.sha256(test.encode()).hexdigest()[:6]}.rgz"


class _TestRecorder:
    def __init__(self, folder: Path, values: int) -> None:
        self._folder = folder
        self._values = values
        self._recording: Recording | None = None
        self._written: list[str] = []

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._recording = Recording(self._folder / _file_name(item.nodeid), values=self._values)
        self._recording.start()
        yield

    # The report is where the errors of unittest cases show too, and where an expected failure is known as such.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        recording, self._recording = self._recording, None
        if recording is not None:
            recording.note_end(call.excinfo.value if call.excinfo else None)
            recording.stop()
        report = (yield).get_result()
        if recording is None or not report.failed or not (recording.has_ops() or recording.failed_in_autograd()):
            return
        if recording.save():
            report.user_properties.append((_PROPERTY, str(recording.path)))
            failed_gradcheck = call.excinfo is not None and call.excinfo.typename == "GradcheckError"
            verdict = verdict_of(recording.path, *["--gradcheck"] * failed_gradcheck)
            if hasattr(report.longrepr, "addsection"):
                report.longrepr.addsection("Retrograde", verdict)
            else:
                report.sections.append(("Retrograde", verdict))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._written += [str(value) for name, value in report.user_properties if name == _PROPERTY]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._written:
            terminalreporter.section("retrograde")
            for path in self._written:
                terminalreporter.line(f"retrograde check {path}")
