"""What recording asks of the device."""

import json
from pathlib import Path

import pytest
from support.run_store import Program

SCRIPT = Path(__file__).with_name("counted_training.py")


@pytest.mark.parametrize("options", [(), ("--values", "0"), ("--iterations", "none")], ids=str)
def test_an_iteration_waits_at_most_twice_and_takes_no_large_temporary(options, runs):
    plain = json.loads(runs.plain(Program(SCRIPT, ("8",), device="cuda")).stdout)
    recorded = json.loads(runs.recorded(Program(SCRIPT, ("8",), options, device="cuda")).stdout)
    assert plain["waits"] == [0] * 8
    assert 1 <= min(recorded["waits"]) and max(recorded["waits"]) <= 2
    assert recorded["largest"] == plain["largest"]
