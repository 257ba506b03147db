"""Programs whose training loop is a framework's get no warning, and a fault that is planted in each is found."""

import json
import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not os.environ.get("RETROGRADE_FULL"), reason="the frameworks take long to import")
SCRIPTS = Path(__file__).with_name("scripts")


@pytest.fixture
def problems_of(recording_of, run_retrograde):
    def problems(script, fault):
        report = json.loads(run_retrograde("check", "--json", recording_of(SCRIPTS / script, fault, status=0)).stdout)
        return [finding for finding in report["findings"] if finding["severity"] != "note"]

    return problems


@pytest.mark.parametrize("script", ["on_lightning.py", "on_trainer.py", "on_accelerate.py"])
def test_a_correct_program_gets_no_warning(script, problems_of):
    assert [finding["message"] for finding in problems_of(script, "correct")] == []


@pytest.mark.parametrize(
    ("script", "fault", "kind"),
    [
        ("on_lightning.py", "automatic", "unstepped-parameter"),
        ("on_lightning.py", "manual", "stale-gradient"),
        ("on_trainer.py", "early", "unstepped-parameter"),
        ("on_accelerate.py", "cleared", "discarded-gradient"),
    ],
)
def test_a_planted_fault_is_blamed_on_its_line(script, fault, kind, problems_of):
    problems = problems_of(script, fault)
    assert [finding["kind"] for finding in problems] == [kind]
    assert (SCRIPTS / script).read_text().splitlines()[problems[0]["caused_at"]["line"] - 1].endswith(f"# {fault}")
