"""The verdict in a notebook, after a `with` block, and in pytest's report."""

import json
import os
import subprocess
import sys

import pytest
from support.paths import PACKAGE

SPOILS = "y = torch.ones(2, requires_grad=True).exp()\ny.add_(1)\ny.sum().backward()\n"
NOTEBOOK = """
import contextlib, io, json, sys
from IPython.core.interactiveshell import InteractiveShell

shell, cells = InteractiveShell.instance(), []
for source in json.load(sys.stdin):
    shown, printed = [], io.StringIO()
    shell.display_pub.publish = shown.append
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        result = shell.run_cell(source, store_history=True)
    cells.append({"text": printed.getvalue(), "shown": shown, "ok": result.success, "value": repr(result.result)})
print(json.dumps(cells))
"""


@pytest.fixture
def python(binary, tmp_path):
    def run(*arguments, is_installed=True, **options):
        path = os.path.dirname(binary) if is_installed else str(tmp_path)
        environment = {**os.environ, "PYTHONPATH": str(PACKAGE), "PATH": path, "IPYTHONDIR": str(tmp_path / "ipython")}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, **options)

    return run


def test_a_cell_shows_its_verdict_and_its_graph(python, tmp_path):
    cells = [
        "import torch, retrograde",
        f"%%retrograde\n{SPOILS}",
        "%%retrograde -o 'my run.rgz'\nw = torch.ones(2, requires_grad=True)\n(w * 3).sum().backward()\nw.grad",
        "%%retrograde --values=lots\nran = True",
        "w.numel(), 'ran' in globals()",
    ]
    _, failed, clean, misused, after = json.loads(python("-c", NOTEBOOK, input=json.dumps(cells)).stdout)
    assert not failed["ok"] and "saved-tensor-modified" in failed["text"] and "3 | y.add_(1)" in failed["text"]
    assert clean["value"] == "tensor([3., 3.])" and "No problems found" in clean["text"]
    assert all(cell["shown"][0]["image/png"].startswith("iVBOR") for cell in (failed, clean))
    assert (tmp_path / "my run.rgz").exists()
    assert "lots" in misused["text"] and after["value"] == "(2, False)"


def test_without_the_program_a_cell_says_where_its_file_is(python, tmp_path):
    cells = ["%load_ext retrograde\nimport torch", f"%%retrograde\n{SPOILS}"]
    _, cell = json.loads(python("-c", NOTEBOOK, input=json.dumps(cells), is_installed=False).stdout)
    assert f"retrograde check {tmp_path / 'run.rgz'}" in cell["text"] and cell["shown"] == []


def test_a_block_prints_its_verdict_only_if_it_fails(python, tmp_path):
    body = SPOILS.replace("\n", "\n    ")
    (tmp_path / "script.py").write_text(
        f"import torch, retrograde\nwith retrograde.record():\n    torch.ones(2)\nwith retrograde.record():\n    {body}"
    )
    result = python("script.py")
    assert result.returncode == 1 and result.stdout == ""
    assert result.stderr.count("The recording is") == 1 and "saved-tensor-modified" in result.stderr


TESTS = """
import pytest, torch

class Twice(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)

    @staticmethod
    def backward(ctx, grad):
        return grad * 3

def spoil():
    y = torch.ones(2, requires_grad=True).exp()
    y.add_(1)
    y.sum().backward()

@pytest.mark.parametrize("name", ["a/b", "a b"])
def test_spoiled(name): spoil()

def test_leaf(): torch.ones(2, requires_grad=True).add_(1)

def test_finite():
    x = torch.zeros(2, requires_grad=True)
    x.square().sum().sqrt().backward()
    assert x.grad.isfinite().all()

def test_gradcheck():
    torch.autograd.gradcheck(Twice.apply, torch.ones(2, dtype=torch.double, requires_grad=True))

def test_expected():
    with pytest.raises(RuntimeError): spoil()

@pytest.mark.xfail
def test_known(): spoil()

def test_no_tensors(): assert 1 == 2
"""


def test_the_report_of_a_failed_test_has_its_verdict(python, tmp_path):
    (tmp_path / "test_model.py").write_text(TESTS)
    (tmp_path / "test_other.py").write_text("def test_not_asked_for(): pass")
    result = python("-m", "pytest", "-p", "retrograde.pytest_plugin", "--retrograde", "test_model.py")
    assert "6 failed, 1 passed, 1 xfailed" in result.stdout
    verdicts = [part.split("The recording is")[0] for part in result.stdout.split("- Retrograde -")[1:]]
    kinds = [*["saved-tensor-modified"] * 2, "leaf-modified", "non-finite-gradient", "wrong-gradient"]
    assert len(verdicts) == len(kinds) and all(map(str.__contains__, verdicts, kinds)), result.stdout
    assert all(f"test_model.py:{line}" in text for text, line in zip(verdicts, (13, 13, 19), strict=False))
    recordings = list((tmp_path / "retrograde-recordings").iterdir())
    assert len(recordings) == len(kinds) and all(str(path) in result.stdout for path in recordings)


def test_pytest_takes_a_folder_after_an_equals_sign(python, tmp_path):
    (tmp_path / "test_model.py").write_text(TESTS)
    python("-m", "pytest", "-p", "retrograde.pytest_plugin", "--retrograde=out", "-k", "leaf", is_installed=False)
    assert len(list((tmp_path / "out").iterdir())) == 1
