"""A model file prints, and fails, the same under our interpreter as under Python and PyTorch.

Each sample is a prologue and a list of probes, one a line. A probe is an expression, whose value is printed, or
statements after "do". Either may raise, and then the exception's class is printed.
"""

import contextlib
import io
import warnings
from pathlib import Path

import pytest
import torch

SAMPLES = sorted((Path(__file__).parent / "model_files").glob("*.txt"))


def script_of(sample):
    prologue, probes = sample.read_text(encoding="utf-8").split("\n---\n")
    lines = [prologue]
    for probe in filter(None, probes.splitlines()):
        code = probe[3:] if probe.startswith("do ") else f"print(show(({probe})))"
        lines += [f"print('>', {probe!r})", "try:", f"    {code}", "except Exception as error:"]
        lines.append("    print(type(error).__name__)")
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_prints_what_python_prints(sample, run_retrograde, tmp_path):
    script = script_of(sample)
    expected = io.StringIO()
    torch.manual_seed(0)
    with contextlib.redirect_stdout(expected), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exec(script, {"__name__": "__main__"})
    path = tmp_path / "sample.py"
    path.write_text(script, encoding="utf-8")
    printed = run_retrograde("dump", path, status=0).stderr
    ours, theirs = printed.split("\n> "), expected.getvalue().split("\n> ")
    assert [f"{got}\n  instead of\n{wanted}" for got, wanted in zip(ours, theirs) if got != wanted] == []
    assert len(ours) == len(theirs) > 10
