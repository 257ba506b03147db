"""However a run ends, its file opens and says how."""

import os
import random
import signal
import subprocess
import sys
import time
import zipfile

import pytest
from support.archives import manifest_of
from support.paths import PACKAGE, ROOT
from support.report_parts import problems, verdict
from support.slices import every

SPOIL = """
import logging, os, sys, threading
def main():
    y = torch.ones(2, requires_grad=True).exp()
    y += 1
    y.sum().backward()
def crash():
    torch.ones(2).sum()
    return {}["absent"]
"""
ENDINGS = {
    "exit in the handler": "try: {}()\nexcept Exception: sys.exit(3)",
    "os._exit in the handler": "try: {}()\nexcept Exception: os._exit(3)",
    "exit after logging": "try: {}()\nexcept Exception: logging.exception('failed')\nsys.exit(3)",
    "a thread": "threading.Thread(target={}).start()",
    "a thread with its own hook": "threading.excepthook = print\nthreading.Thread(target={}).start()",
}


@pytest.mark.parametrize(
    ("function", "wanted"), [("main", ("saved-tensor-modified", 5)), ("crash", ("forward-raised", 9))]
)
@pytest.mark.parametrize("ending", every(2, ENDINGS))
def test_an_error_that_the_run_died_of_is_the_verdict(ending, function, wanted, record_text, check):
    recording = record_text(SPOIL + ENDINGS[ending].format(function))
    assert manifest_of(recording)["ending"]["how"] == "error"
    assert verdict(check(recording)) == wanted


def test_an_error_that_training_went_on_from_does_not_explain_an_exit(record_text, check):
    ending = (
        "try: main()\nexcept Exception: logging.exception('')\ntorch.ones(1, requires_grad=True).exp().backward()\n"
    )
    report = check(record_text(SPOIL + ending + "sys.exit(3)"))
    assert problems(report) == []
    assert "status 3" in report["coverage"]["gaps"][0]


# It waits until the file holds the faulty iteration, as a few more seconds of training would.
MUTATE_AND_WAIT = """
import ctypes, json, os, signal, time, zipfile
def is_saved():
    try:
        with zipfile.ZipFile("run.rgz") as archive:
            return json.loads(archive.read("manifest.json"))["iterations"]["run"] == 40
    except (OSError, zipfile.BadZipFile):
        return False
weight = torch.ones(3, requires_grad=True)
for step in range(40):
    hidden = weight.exp()
    if step == 30: hidden.data.mul_(2)
    hidden.sum().backward()
    weight.grad = None
while not is_saved(): time.sleep(0.05)
"""


@pytest.mark.parametrize(
    ("statement", "number"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", signal.SIGKILL),
        ("ctypes.string_at(0)", signal.SIGSEGV),
        # A mutex that is locked twice blocks for ever, and no Python handler runs.
        (
            "import threading; threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGTERM)).start()\n"
            "mutex, lock = ctypes.create_string_buffer(64), ctypes.CDLL(None).pthread_mutex_lock\n"
            "lock(mutex), lock(mutex)",
            signal.SIGTERM,
        ),
    ],
    ids=["killed", "segfault", "terminated in a hang"],
)
def test_record_gives_its_verdict_on_a_run_that_never_finished(statement, number, run_retrograde, check, tmp_path):
    (tmp_path / "script.py").write_text("import torch" + MUTATE_AND_WAIT + statement)
    result = run_retrograde("record", "--python", sys.executable, "script.py", cwd=tmp_path)
    assert result.returncode in (-number, 128 + number)
    assert "silent-mutation" in result.stderr
    report = check(tmp_path / "run.rgz")
    assert (verdict(report), report["findings"][0]["iteration"]) == (("silent-mutation", 12), 30)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run.rgz", "script.py"]


def test_a_recording_killed_at_random_moments_always_opens(run_retrograde, tmp_path):
    count = 40 if os.environ.get("RETROGRADE_FULL") else 3
    environment = {**os.environ, "PYTHONPATH": str(PACKAGE), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, ROOT / "tests/recorder/endless.py"]
    generator = random.Random(0)
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as runs:
        for number in range(count):
            path = tmp_path / f"{number}.rgz"
            os.write(runs.stdin.fileno(), f"{path}\n".encode())
            child = int(runs.stdout.readline())
            try:
                while not path.exists():
                    time.sleep(0.01)
                time.sleep(generator.uniform(0, 1))
                run_retrograde("check", path, status=0)  # While it is being written.
                time.sleep(generator.uniform(0, 0.1))
            finally:
                os.kill(child, signal.SIGKILL)
            assert runs.stdout.readline() == b"ended\n"
            assert "killed" in run_retrograde("check", path, status=0).stdout


def test_a_growing_archive_opens_after_any_part_of_an_update(monkeypatch, run_retrograde, tmp_path):
    monkeypatch.syspath_prepend(PACKAGE)
    from retrograde.output.archive import Entry
    from retrograde.output.growing_archive import GrowingArchive

    with zipfile.ZipFile(ROOT / "tests/recorder/version2.rgz") as stored:
        entries = [Entry(name, [stored.read(name)]) for name in stored.namelist() if name != "mimetype"]
    path = tmp_path / "run.rgz"
    archive = GrowingArchive(path)
    archive.rewrite(entries)
    wanted = run_retrograde("check", path, status=1).stdout
    write = os.pwrite
    checks = []

    def write_and_check(*arguments):
        written = write(*arguments)
        checks.append(run_retrograde("check", path, status=1).stdout)
        return written

    monkeypatch.setattr(os, "pwrite", write_and_check)
    filler = Entry("filler", [random.Random(0).randbytes(200_000)])
    archive.add([filler, entries[-1]], keeping=[entry.name for entry in entries[:-1]])
    archive.close()
    assert len(checks) > 3 and set(checks) == {wanted}
    with zipfile.ZipFile(path) as grown:
        assert grown.testzip() is None and "filler" in grown.namelist()


def test_a_full_disk_does_not_break_the_run(run_text, run_retrograde, tmp_path):
    outcome = run_text(
        """
        import os, resource, time
        weight = torch.ones(3, requires_grad=True)
        weight.exp().sum().backward()
        while not os.path.exists("run.rgz"): time.sleep(0.01)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        for _ in range(10):
            (weight * torch.randn(3000, 3)).sum().backward()
            time.sleep(0.1)
        print("done")
        """
    )
    assert (outcome.status, outcome.stdout) == (0, "done\n")
    assert "cannot write" in outcome.stderr
    run_retrograde("check", tmp_path / "run.rgz", status=0)
