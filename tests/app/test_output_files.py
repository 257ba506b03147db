"""No command replaces what it should not, and what it writes can be opened."""

import json
import os
import shutil
import stat
import subprocess
import sys
import zipfile

import pytest
from support.forked_runs import run_forked

SCRIPT = "import torch, net\nnet.fail(torch.ones(2, requires_grad=True))\n"
NET = "def fail(x):\n    x.exp().add_(1).sum().backward()\n"
MODEL = "import torch\nx = torch.ones(2, requires_grad=True)\nx.exp().add_(1).sum().backward()\n"

RECORD = ["record", "--python", sys.executable, "-o", "OUT", "train.py"]
SHRINK = ["shrink", "run.rgz", "-o", "OUT"]
REPORT = ["report", "model.py", "-o", "OUT"]
DUMP = ["dump", "--tensors", "OUT", "model.py"]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, text in {"train.py": SCRIPT, "net.py": NET, "model.py": MODEL, "notes": "mine", "empty.py": ""}.items():
        (folder / name).write_text(text)
    for name in ("weights.pt", "weights.rgz", "weights.json"):
        with zipfile.ZipFile(folder / name, "w") as archive:
            archive.writestr("data.pkl", "weights")
    assert run_forked("train.py", folder, record=[]).status == 1
    return folder


@pytest.fixture
def project(recorded, tmp_path):
    """A copy, whose recording names the sources of the original."""
    return shutil.copytree(recorded, tmp_path / "project", ignore=shutil.ignore_patterns("__pycache__"))


@pytest.fixture
def write(run_retrograde, project):
    def run(command, output, status, folder=project):
        return run_retrograde(*(output if word == "OUT" else word for word in command), cwd=folder, status=status)

    return run


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ("command", "output", "reason"),
    [
        (RECORD, "train.py", "an input"),
        (RECORD, "net.py", "a Python script, not a recording"),
        (RECORD, "empty.py", "a Python script"),
        (RECORD, "notes", "not known to be a recording"),
        (RECORD, "weights.pt", "a zip archive"),
        (RECORD, "weights.rgz", "a zip archive"),
        (RECORD, ".", "a folder"),
        (SHRINK, "run.rgz", "an input"),
        (SHRINK, "train.py", "a source file"),
        (SHRINK, "net.py", "a source file"),
        (SHRINK, "notes", "not known to be a Python script"),
        (REPORT, "weights.json", "a zip archive, not a JSON file"),
        (DUMP, "run.rgz", "a recording"),
        (DUMP, "net.py", "a Python script"),
    ],
)
def test_a_source_or_a_file_of_another_kind_is_kept(command, output, reason, write, project):
    before = files_of(project)
    assert reason in write(command, output, 2).stderr
    assert files_of(project) == before


def test_shrink_keeps_the_sources_where_they_were_recorded(write, recorded):
    assert "a source file" in write(SHRINK, "net.py", 2, recorded).stderr
    assert (recorded / "net.py").read_text() == NET


@pytest.mark.parametrize(("command", "link"), [(RECORD, "out.rgz"), (SHRINK, "out.py"), (REPORT, "out.md")])
def test_a_link_does_not_lead_round_the_check(command, link, write, project):
    (project / link).symlink_to("net.py")
    write(command, link, 2)
    assert (project / "net.py").read_text() == NET


@pytest.mark.parametrize(("command", "suffix"), [(SHRINK, ".py"), (REPORT, ".md"), (DUMP, ".safetensors")])
def test_links_are_followed_and_the_mode_stays(command, suffix, write, project):
    link, target = project / f"link{suffix}", project / f"target{suffix}"
    link.symlink_to(target.name)
    write(command, link.name, 0)
    written = target.read_bytes()
    target.write_text("old")
    target.chmod(0o640)
    write(command, link.name, 0)
    assert link.is_symlink() and target.read_bytes() == written
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


def test_a_pipe_is_written_to_or_refused_and_stays_a_pipe(write, project):
    os.mkfifo(project / "pipe")
    assert "a device or a pipe" in write(RECORD, "pipe", 2).stderr
    reader = os.open(project / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write(SHRINK, "pipe", 0)
    assert b"backward" in os.read(reader, 65536)
    os.close(reader)
    assert (project / "pipe").is_fifo()


def test_standard_output_takes_a_script_and_a_log_behind_it_is_kept(write, binary, project):
    script = write(SHRINK, "/dev/stdout", 0).stdout
    assert "backward" in script
    with open(project / "notes", "a") as log:
        subprocess.run([binary, "shrink", "run.rgz", "-o", "/dev/stdout"], cwd=project, stdout=log, check=True)
    assert (project / "notes").read_text() == "mine" + script


@pytest.mark.parametrize("name", ["run1", "run.pt", "run.py"])
def test_a_recording_opens_by_any_name(name, run_retrograde, project):
    (project / "run.rgz").rename(project / name)
    verdict = json.loads(run_retrograde("check", "--json", name, cwd=project, status=1).stdout)
    assert verdict["findings"][0]["kind"] == "saved-tensor-modified"


def test_record_replaces_a_recording_by_any_name_through_a_link(write, project):
    old = (project / "run.rgz").rename(project / "run1")
    old.chmod(0o600)
    before = old.read_bytes()
    (project / "latest").symlink_to("run1")
    assert "error[saved-tensor-modified]" in write(RECORD, "latest", 1).stderr
    assert (project / "latest").is_symlink() and old.read_bytes() != before
    assert stat.S_IMODE(old.stat().st_mode) == 0o600


@pytest.mark.parametrize(("text", "status"), [(None, 2), ("1 +", 1)])
def test_a_script_that_never_starts_leaves_the_old_recording_and_no_verdict(text, status, write, project):
    before = (project / "run.rgz").read_bytes()
    (project / "train.py").unlink()
    if text:
        (project / "train.py").write_text(text)
    assert "saved-tensor-modified" not in write(RECORD, "run.rgz", status).stderr
    assert (project / "run.rgz").read_bytes() == before
