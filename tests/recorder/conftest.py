import json
import textwrap

import pytest
from support.forked_runs import run_forked


@pytest.fixture
def check(run_retrograde):
    def run(recording, *flags):
        result = run_retrograde("check", "--json", *flags, recording)
        assert result.returncode in (0, 1), result.stderr
        return json.loads(result.stdout)

    return run


@pytest.fixture
def run_text(tmp_path):
    """Runs a script that has torch imported on its first line. `options=None` leaves it unrecorded."""

    def run(text, *arguments, options=(), libraries=()):
        script = tmp_path / "script.py"
        script.write_text("import torch\n" + textwrap.dedent(text).lstrip("\n"))
        return run_forked(script, tmp_path, *arguments, record=options, libraries=libraries)

    return run


@pytest.fixture
def record_text(run_text, tmp_path):
    def record(text, *options):
        run_text(text, options=options)
        return tmp_path / "run.rgz"

    return record
