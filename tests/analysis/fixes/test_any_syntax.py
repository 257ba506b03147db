"""Syntax that a model file may not have costs a recorded file none of its fixes and names."""

import json

import pytest

FAULT = """\
import torch
x = torch.tensor([0.5, 1.0], requires_grad=True)
scores: torch.Tensor = x.exp()
scores.add_(1)
scores.sum().backward()
"""
SYNTAX = {
    "set": "seen = {1, 2}\n",
    "yield": "def batches():\n    yield 1\n",
    "others": "class Net(dict, metaclass=type):\n    async def f(self):\n        return [b'' async for _ in 1j]\n",
}


@pytest.mark.parametrize("name", SYNTAX)
def test_a_recorded_file_keeps_its_fixes_and_names(run_retrograde, recording_of, tmp_path, name):
    path = tmp_path / "train.py"
    path.write_text(FAULT + SYNTAX[name])
    report = json.loads(run_retrograde("check", "--json", recording_of(path, status=1), status=1).stdout)
    finding = report["findings"][0]
    assert "`scores`" in json.dumps(finding["story"])
    assert "+scores = scores.add(1)\n" in finding["fixes"][0]["patch"]
