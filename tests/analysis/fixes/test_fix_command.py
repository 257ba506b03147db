"""`retrograde fix` verifies only what it has run, and does no harm on the way."""

import json
import os
import signal
import subprocess
import sys

import pytest
from support.forked_runs import run_forked

MODEL = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def forward(self, x):
        y = self.layer(x).sigmoid()
        y += x  # größer
        return y
"""
LOOP = """\
net = Net()
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for step in range(STEPS):
    optimizer.zero_grad()
    net(torch.ones(3)).sum().backward()
    optimizer.step()
"""
TRAIN = "import torch\nfrom model import Net\n" + LOOP.replace("STEPS", "3")
FIXED = MODEL.replace("y += x", "y = y + x")


def write(folder, **texts):
    for name, text in texts.items():
        (folder / f"{name}.py").write_text(text)
    return folder


def fixes_of(result):
    return json.loads(result.stdout)["findings"][0]["fixes"]


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def test_what_the_script_writes_deletes_and_renames_stays_as_it_was(run_fix, tmp_path):
    chores = """
import logging, os, pathlib, shutil, sqlite3, subprocess, numpy
logging.basicConfig(filename="train.log", level=logging.INFO)
logging.info("done")
torch.save(net.state_dict(), "out/next.pt")
os.replace("out/next.pt", "out/last.pt")
net.load_state_dict(torch.load("out/last.pt"))
numpy.save("out/scores.npy", numpy.ones(2))
os.remove("stale.txt")
shutil.rmtree("old")
with sqlite3.connect("runs.db") as database:
    database.execute("create table runs (loss)")
subprocess.run([sys.executable, "-c", "open('train.log', 'a').write('child')"], check=True)
assert pathlib.Path("train.log").read_text() == "earlier\\nINFO:root:done\\nchild"
assert sorted(os.listdir("out")) == ["last.pt", "scores.npy"] and not os.path.exists("stale.txt")
with contextlib.suppress(PermissionError):
    os.system("echo more >> train.log; rm stale.txt")
"""
    write(tmp_path, model=MODEL, train="import contextlib, sys\nopen('begun', 'w').close()\n" + TRAIN + chores)
    for path in ("train.log", "stale.txt", "out/last.pt", "old/first.pt"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text("earlier\n")
    before = snapshot(tmp_path)
    result = run_fix(tmp_path, "--json", "train.py")
    assert fixes_of(result)[0]["verified"], result.stderr
    assert snapshot(tmp_path) == before
    assert result.stderr.index("held back") < result.stderr.index("which takes about") < result.stderr.index("Trial 1")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: ("# coding: latin-1\n" + text.replace("    ", "\t").rstrip()).encode("latin-1"),
    ],
    ids=["BOM and CRLF", "Latin-1, tabs, no final newline"],
)
def test_apply_keeps_the_style_of_a_module(saved, run_fix, tmp_path):
    write(tmp_path, train=TRAIN)
    (tmp_path / "model.py").write_bytes(saved(MODEL))
    assert "Patched model.py" in run_fix(tmp_path, "--apply", "train.py").stderr
    assert (tmp_path / "model.py").read_bytes() == saved(FIXED)


def test_a_module_is_patched_from_the_working_folder(run_fix, tmp_path):
    (tmp_path / "lab").mkdir()
    write(tmp_path / "lab", model=MODEL, train=TRAIN.replace("from model", "from .model"))
    (tmp_path / "lab/model.py").write_bytes(MODEL.replace("\n", "\r\n").encode())
    patch = fixes_of(run_fix(tmp_path, "--json", "-m", "lab.train"))[0]["patch"]
    subprocess.run(["patch", "-p1", "--binary", "--fuzz=0", "-s"], input=patch.encode(), cwd=tmp_path, check=True)
    assert (tmp_path / "lab/model.py").read_bytes() == FIXED.replace("\n", "\r\n").encode()


def test_a_launcher_runs_the_patched_script(run_retrograde, tmp_path):
    write(tmp_path, train=MODEL + LOOP.replace("STEPS", "3"))
    launcher = ["sh", "-c", f"exec {sys.executable} -u train.py"]
    result = run_retrograde("fix", "--json", "--python", sys.executable, "--", *launcher, cwd=tmp_path, status=1)
    assert fixes_of(result)[0]["verified"], result.stderr


def test_check_verifies_nothing_and_gives_the_command_that_does(run_fix, run_retrograde, tmp_path):
    write(tmp_path, model=MODEL, train=TRAIN.replace("range(3)", "range(10**9)"))
    run_forked("train.py", tmp_path, "--rate", "a b", record=[])
    fix = fixes_of(run_retrograde("check", "--json", "run.rgz", cwd=tmp_path))[0]
    assert (fix["verified"], fix["tried"]) == (False, "replay") and "+        y = y + x" in fix["patch"]
    text = run_retrograde("check", "run.rgz", cwd=tmp_path).stdout
    assert "Verified" not in text and "retrograde fix --from run.rgz train.py --rate 'a b'\n" in text

    # The script would never end by itself.
    result = run_fix(tmp_path, "--json", "--from", "run.rgz", "train.py", "--rate", "a b")
    assert fixes_of(result)[0]["verified"] and "Running" not in result.stderr

    write(tmp_path, model=MODEL + "# edited\n")
    result = run_fix(tmp_path, "--apply", "--from", "run.rgz", "train.py", "--rate", "a b", status=2)
    assert "model.py: it has changed since it was recorded" in result.stderr
    assert (tmp_path / "model.py").read_text() == MODEL + "# edited\n"


def test_other_arguments_must_show_the_fault_before_a_trial_counts(run_fix, tmp_path):
    model = MODEL.replace("        y += x", "        if self.step == 20:\n            y += x")
    train = "import sys\n" + TRAIN.replace("range(3):", "range(int(sys.argv[1]), 30):\n    net.step = step")
    write(tmp_path, model=model, train=train)
    run_forked("train.py", tmp_path, "0", record=[])
    resumed = run_fix(tmp_path, "--json", "--from", "run.rgz", "train.py", "18")
    assert fixes_of(resumed)[0]["verified"] and "for 8 iterations" in resumed.stderr
    too_late = run_fix(tmp_path, "--json", "--from", "run.rgz", "train.py", "21")
    assert not any(fix["verified"] for fix in fixes_of(too_late)) and "would prove nothing" in too_late.stderr


def test_a_patch_that_leads_to_another_error_is_neither_verified_nor_applied(run_fix, tmp_path):
    write(tmp_path, model=MODEL, train=TRAIN + "{}['missing']\n")
    result = run_fix(tmp_path, "--json", "--apply", "--trials", "1", "train.py")
    first, second = fixes_of(result)[:2]
    assert (first["verified"], first["tried"], second["tried"]) == (False, "pytorch", "replay")
    assert "`forward-raised` at train.py:9" in first["caveat"] and "budget is spent" in result.stderr
    assert (tmp_path / "model.py").read_text() == MODEL


def test_a_patch_that_freezes_a_weight_says_so_and_is_not_first(run_fix, tmp_path):
    model = MODEL.replace("y += x", "y = y // 0.1 + self.gain").replace(
        "(3, 3)\n", "(3, 3)\n        self.gain = nn.Parameter(torch.ones(3))\n"
    )
    fixes = fixes_of(run_fix(write(tmp_path, model=model, train=TRAIN), "--json", "train.py"))
    assert not any(fix["verified"] for fix in fixes)
    assert fixes[0]["patch"] is None and "freezing a weight" in fixes[1]["caveat"]


def test_a_late_nan_that_a_trial_may_not_have_met_is_not_verified(run_fix, tmp_path):
    train = """\
import os, torch
w = torch.ones(1, requires_grad=True)
for step in range(6):
    ((w * (step - 3)).square().sqrt() + float(os.environ.get("LUCK", 0))).sum().backward()
    w.grad = None
"""
    run_forked("train.py", write(tmp_path, train=train), record=[])
    command = ("--json", "--from", "run.rgz", "train.py")
    assert fixes_of(run_fix(tmp_path, *command))[0]["verified"]
    fix = fixes_of(run_fix(tmp_path, *command, env={**os.environ, "LUCK": "1"}))[0]
    assert not fix["verified"] and "other numbers" in fix["caveat"]


def test_an_installed_package_is_never_patched(run_fix, tmp_path):
    (tmp_path / "site-packages").mkdir()
    write(tmp_path / "site-packages", model=MODEL)
    write(tmp_path, train="import sys\nsys.path.insert(0, sys.argv[1])\n" + TRAIN)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site-packages")}
    for own in ([], ["--own", "model"]):
        fixes = fixes_of(run_fix(tmp_path, "--json", *own, "train.py", tmp_path / "site-packages", env=environment))
        assert fixes and all(fix["patch"] is None for fix in fixes)


def test_a_trial_ends_when_its_time_is_up_or_it_is_cancelled(binary, run_fix, tmp_path):
    write(tmp_path, model=MODEL, train=TRAIN + "import time\ntime.sleep(600)\n")
    result = run_fix(tmp_path, "--json", "--time", "1", "train.py")
    assert not fixes_of(result)[0]["verified"] and "time ran out" in result.stderr

    scratch = tmp_path / "scratch"
    scratch.mkdir()
    command = [binary, "fix", "--json", "--apply", "--python", run_fix.python, "train.py"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env={**os.environ, "TMPDIR": str(scratch)}, **pipes) as process:
        assert any("Trial 1" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert (
            "cancelled" in process.stderr.read()
            and not json.load(process.stdout)["findings"][0]["fixes"][0]["verified"]
        )
    assert list(scratch.iterdir()) == [] and (tmp_path / "model.py").read_text() == MODEL


def test_a_script_that_cannot_run_is_unusable_input(run_fix, tmp_path):
    assert "cannot open absent.py" in run_fix(tmp_path, "absent.py", status=2).stderr
    assert "cannot run no-such-launcher" in run_fix(tmp_path, "--", "no-such-launcher", status=2).stderr


def test_a_correct_script_is_run_once(run_fix, tmp_path):
    result = run_fix(write(tmp_path, model=FIXED, train=TRAIN), "train.py", status=0)
    assert "No problems found in train.py" in result.stdout and "Trial" not in result.stderr
