"""The recorder changes nothing about a run, and the replay of what it wrote agrees with PyTorch."""

import os
import subprocess
import sys
import zipfile

import pytest
from support.archives import events_of, manifest_of
from support.forked_runs import run_forked
from support.paths import PACKAGE, ROOT
from support.report_parts import culprit_line, problems, verdict

SCRIPTS = sorted((ROOT / "tests/recorder/scripts").glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_the_run_is_unchanged_and_the_replay_agrees(script, tmp_path, check):
    plain = run_forked(script, tmp_path)
    assert run_forked(script, tmp_path, record=[]) == plain
    assert manifest_of(tmp_path / "run.rgz")["problems"] == []

    report = check(tmp_path / "run.rgz")
    assert report["replay"]["agrees"], report["replay"]
    assert report["replay"]["gradient_error"] < (2e-2 if script.stem == "autocast" else 1e-5)
    if line := culprit_line(script):
        assert verdict(report) == ("saved-tensor-modified", line)
    else:
        assert plain.error is None
        assert problems(report) == []


def test_the_replay_agrees_on_many_layers_and_idioms(tmp_path, check):
    assert run_forked(ROOT / "tests/recorder/layers.py", tmp_path).error is None
    recordings = sorted(tmp_path.glob("*.rgz"))
    assert len(recordings) > 50
    for recording in recordings:
        report = check(recording)
        assert manifest_of(recording)["problems"] == [], recording.stem
        assert report["replay"]["agrees"] and problems(report) == [], (recording.stem, report)
        error = report["replay"]["gradient_error"]
        assert recording.stem == "scripted" or error < 1e-2, recording.stem


def test_an_error_that_ends_a_thread_is_the_verdict(record_text, check):
    recording = record_text(
        "import threading\n"
        "y = torch.ones(2, requires_grad=True).exp()\n"
        "y += 1\n"
        "thread = threading.Thread(target=y.sum().backward)\n"
        "thread.start()\n"
        "thread.join()\n"
    )
    assert verdict(check(recording)) == ("saved-tensor-modified", 4)


def test_a_finding_names_the_parameter_by_its_path(tmp_path, run_retrograde):
    run_forked(ROOT / "tests/recorder/scripts/foreach_step.py", tmp_path, record=[])
    assert "critic.layers.2.weight" in run_retrograde("check", tmp_path / "run.rgz", status=1).stdout
    assert "critic.layers.0" in {event.get("module") for event in events_of(tmp_path / "run.rgz")}


@pytest.mark.parametrize("budget", ["0", "40"])
def test_structural_faults_are_found_without_values(budget, tmp_path, check):
    script = ROOT / "tests/recorder/scripts/foreach_step.py"
    run_forked(script, tmp_path, record=["--values", budget])
    report = check(tmp_path / "run.rgz")
    assert report["replay"]["agrees"]
    assert report["replay"]["gradient_error"] is None
    assert verdict(report) == ("saved-tensor-modified", culprit_line(script))


def test_non_finite_flags_stand_in_for_values(record_text, check):
    recording = record_text(
        "x = torch.zeros(3, requires_grad=True)\ny = x.log()\n(y * 2).sum().backward()\n", "--values=0"
    )
    assert verdict(check(recording)) == ("non-finite-gradient", 3)


def test_a_compiled_region_is_pytorchs_node_unless_eager(tmp_path, check):
    script = ROOT / "tests/recorder/scripts/compiled.py"
    run_forked(script, tmp_path, record=[])
    report = check(tmp_path / "run.rgz")
    assert report["findings"][0]["node"] == "CompiledFunctionBackward"
    assert report["replay"]["opaque_ops"] == []

    run_forked(script, tmp_path, record=["--eager"])
    report = check(tmp_path / "run.rgz")
    assert report["findings"][0]["node"] == "AddmmBackward0"
    assert report["replay"]["opaque_ops"] == []


@pytest.mark.parametrize(
    ("statement", "is_linked"),
    [
        ("y = x * x.sum().item()", True),
        ("n = x.sum().item(); m = n / 3; y = x + m", True),
        ("y = torch.tensor([x[0], x[1]])", True),
        ("y = torch.tensor(x.tolist())", True),
        ("y = torch.from_numpy(x.detach().numpy() * 2)", True),
        ("def norm(): return x.sum().item() / 7\ny = x * norm()", True),
        ("print(x.sum().item())\nrate = 0.25\ny = x * rate", False),
        ("n = x.sum().item()\ny = x * 0.5", False),
    ],
)
def test_a_number_that_reenters_is_linked_to_its_read(statement, is_linked, record_text):
    recording = record_text("x = torch.tensor([0.3, 0.6], requires_grad=True)\n" + statement.replace("; ", "\n"))
    assert any(event.get("from") for event in events_of(recording)) == is_linked


def test_a_write_through_numpy_is_placed_on_its_line(record_text, check):
    recording = record_text(
        "y = torch.ones(3, requires_grad=True).exp()\narray = y.detach().numpy()\narray *= 2\nz = 1\ny.sum().backward()\n"
    )
    assert verdict(check(recording)) == ("silent-mutation", 4)


def test_an_error_of_the_script_itself_is_the_verdict(record_text, check):
    assert verdict(check(record_text("x = torch.ones(2)\nprint(undefined)\n"))) == ("forward-raised", 3)


def test_an_error_late_in_a_long_run_needs_little_memory_and_a_small_file(tmp_path, check):
    script = ROOT / "tests/recorder/long_run.py"
    peaks = [int(run_forked(script, tmp_path, str(steps), record=[]).output) for steps in (500, 5000)]
    assert peaks[1] - peaks[0] < 4096  # In KiB.
    with zipfile.ZipFile(tmp_path / "run.rgz") as archive:
        assert sum(entry.compress_size for entry in archive.infolist() if entry.filename != "ledger.jsonl") < 20_000
    report = check(tmp_path / "run.rgz")
    assert report["replay"]["agrees"], report["replay"]
    assert report["replay"]["gradient_error"] < 1e-5
    assert verdict(report) == ("saved-tensor-modified", culprit_line(script))


def test_a_long_run_keeps_the_step_of_its_first_nan(record_text, check):
    recording = record_text(
        "w = torch.nn.Parameter(torch.ones(2))\n"
        "optimizer = torch.optim.SGD([w], lr=1e-4)\n"
        "for step in range(700):\n"
        "    h = w * float(step != 300)\n"
        "    loss = h.sqrt()\n"
        "    optimizer.zero_grad()\n"
        "    loss.sum().backward()\n"
        "    optimizer.step()\n"
    )
    assert manifest_of(recording)["steps"]["kept"] < 16
    assert verdict(check(recording)) == ("non-finite-gradient", 6)


def test_a_graph_that_outlives_the_cap_is_cut(record_text, check):
    recording = record_text(
        "w = torch.nn.Parameter(torch.ones(2))\n"
        "total = 0\n"
        "for step in range(600):\n"
        "    loss = (w * w).sum()\n"
        "    loss.backward()\n"
        "    total = total + loss\n"
    )
    assert manifest_of(recording)["steps"]["kept"] == 256
    report = check(recording)
    assert report["replay"]["agrees"], report["replay"]
    assert verdict(report) == ("graph-leak", 7)


def python(*arguments, cwd):
    environment = {**os.environ, "PYTHONPATH": str(PACKAGE), "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)


def test_the_context_manager_records_a_part_and_restores_pytorch(tmp_path, check):
    (tmp_path / "script.py").write_text(
        "import torch, retrograde\n"
        "layer = torch.nn.Linear(2, 2)\n"
        "layer.weight.register_hook(lambda grad: grad * 2)\n"
        "before = dict(vars(torch.Tensor)), torch.autograd.Variable._execution_engine\n"
        "early = layer(torch.ones(2)).exp()\n"
        "for name in ('first.rgz', 'second.rgz'):\n"
        "    try:\n"
        "        with retrograde.record(name):\n"
        "            y = layer(torch.ones(2)).exp()\n"
        "            (y + early).sum().backward(retain_graph=True)\n"
        "            y += 1\n"
        "            y.sum().backward()\n"
        "    except RuntimeError:\n"
        "        print('raised')\n"
        "assert before == (dict(vars(torch.Tensor)), torch.autograd.Variable._execution_engine)\n"
    )
    result = python("script.py", cwd=tmp_path)
    assert result.stdout == "raised\nraised\n"
    assert result.stderr.startswith("retrograde: the recorded block failed")
    assert result.stderr.count("retrograde: ") == 2 and "Warning" not in result.stderr
    for name in ("first.rgz", "second.rgz"):
        report = check(tmp_path / name)
        assert report["replay"]["agrees"], report["replay"]
        assert verdict(report) == ("saved-tensor-modified", 11)


def test_each_rank_of_a_distributed_run_writes_its_own_recording(tmp_path, check):
    script = ROOT / "tests/recorder/distributed.py"
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--local-addr=127.0.0.1"]
    result = python(*launch, "--rdzv-endpoint=127.0.0.1:0", "-m", "retrograde", "record", script, cwd=tmp_path)
    for rank in (0, 1):
        assert (tmp_path / f"run.rank{rank}.rgz").exists(), result.stderr
    # The broadcast writes to the buffers of the ranks that receive it.
    report = check(tmp_path / "run.rank1.rgz")
    assert report["replay"]["agrees"], report["replay"]
    raised = manifest_of(tmp_path / "run.rank1.rgz")["ending"]["how"] == "error"
    assert verdict(report) == ("saved-tensor-modified" if raised else "silent-mutation", culprit_line(script))
