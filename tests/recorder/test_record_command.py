"""`retrograde record` as a process: exit statuses, signals, and what it says about bad input."""

import json
import os
import random
import resource
import signal
import subprocess
import sys

import pytest
from support.archives import STORED, manifest_of, rewritten
from support.forked_runs import run_forked
from support.paths import PACKAGE, ROOT


@pytest.fixture
def record(run_retrograde, tmp_path):
    def run(text, *arguments, python=sys.executable, options=(), **keywords):
        (tmp_path / "script.py").write_text(text)
        return run_retrograde("record", "--python", python, *options, "script.py", *arguments, cwd=tmp_path, **keywords)

    return run


def test_output_traceback_and_status_are_the_scripts_own(record, tmp_path):
    (tmp_path / "helper.py").write_text("")
    recorded = record(
        "import os, sys\n"
        "print(sys.argv, sys.path[0], __name__, __file__, 'torch' in sys.modules, input(), os.environ.get('PYTHONPATH'))\n"
        "import helper, torch\n"
        "y = torch.ones(2, requires_grad=True).exp()\n"
        "print(float(y[0]), y.grad)\n"
        "y.add_(1)\n"
        "y.sum().backward()\n",
        *("--output", "-o", "two words"),
        input="typed\n",
    )
    command = [sys.executable, "script.py", "--output", "-o", "two words"]
    plain = subprocess.run(command, cwd=tmp_path, input="typed\n", capture_output=True, text=True)
    assert (recorded.returncode, recorded.stdout) == (1, plain.stdout)
    assert recorded.stderr.startswith(plain.stderr)
    assert "script.py:6" in recorded.stderr.removeprefix(plain.stderr)


@pytest.mark.parametrize(("ending", "status"), [("sys.exit(7)", 7), ("os._exit(3)", 3), ("1 / 0", 1)])
def test_any_ending_leaves_a_recording(ending, status, record, run_retrograde, tmp_path):
    record(f"import os, sys, torch\ntorch.ones(2).sum()\n{ending}\n", status=status)
    assert run_retrograde("check", tmp_path / "run.rgz").returncode in (0, 1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_run_and_leaves_a_recording(number, binary, run_retrograde, tmp_path):
    (tmp_path / "script.py").write_text(
        "import itertools, signal, torch\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
        "w = torch.ones(2, requires_grad=True)\n"
        "for step in itertools.count():\n"
        "    w.sin().sum().backward()\n"
        "    if step == 3: print(flush=True)\n"
    )
    command = [binary, "record", "--python", sys.executable, "script.py"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(timeout=300) == -number
    assert manifest_of(tmp_path / "run.rgz")["steps"]["run"] >= 4
    run_retrograde("check", tmp_path / "run.rgz", status=0)


def test_a_failed_write_keeps_the_old_file_and_the_scripts_status(tmp_path):
    (tmp_path / "run.rgz").write_text("older")
    (tmp_path / "script.py").write_text("import torch\nprint(torch.randn(100_000).exp().shape)\n")
    result = subprocess.run(
        [sys.executable, "-B", "-m", "retrograde", "record", "script.py"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(PACKAGE)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout) == (0, "torch.Size([100000])\n")
    assert "cannot write" in result.stderr
    assert (tmp_path / "run.rgz").read_text() == "older"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run.rgz", "script.py"]


def test_a_missing_interpreter_script_or_folder_is_named(record, run_retrograde, tmp_path):
    assert "no such Python" in record("", python=tmp_path / "python9", status=2).stderr
    assert "folder does not exist" in record("", options=["-o", "nowhere/run.rgz"], status=2).stderr
    missing = run_retrograde("record", "--python", sys.executable, "absent.py", cwd=tmp_path, status=2)
    assert "cannot open absent.py" in missing.stderr


def test_a_python_without_pytorch_or_with_an_old_one_is_named(record, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    assert "has no PyTorch" in record("", python=tmp_path / "bare/bin/python", env=environment, status=2).stderr

    (tmp_path / "old/torch").mkdir(parents=True)
    (tmp_path / "old/torch/__init__.py").write_text("")
    (tmp_path / "old/torch/version.py").write_text("__version__ = '2.4.1+cpu'\n")
    result = record("", env={**environment, "PYTHONPATH": str(tmp_path / "old")}, status=2)
    assert "PyTorch 2.4.1+cpu, and recording needs 2.6 or later" in result.stderr


@pytest.mark.parametrize(
    ("entry", "change", "cause"),
    [
        ("manifest.json", lambda text: text.replace(b'"version":1', b'"version":3'), "newer"),
        ("manifest.json", lambda text: None, "not a recording"),
        ("manifest.json", lambda text: text[:-20], "corrupt: in manifest.json"),
        ("events.jsonl", lambda text: text[:-5], "of events.jsonl, it is not a JSON object"),
        ("events.jsonl", lambda text: text.replace(b'"stack":0', b'"stack":999'), "out of range"),
        ("events.jsonl", lambda text: text[: text.index(b'{"e":"end"')], "ends inside a block"),
        ("events.jsonl", lambda text: text.replace(b'"shape":[3,3]', b'"shape":[3,4]'), "another shape"),
        ("values.safetensors", lambda data: data[:-8], "truncated"),
    ],
)
def test_a_damaged_recording_is_refused_with_its_cause(entry, change, cause, run_retrograde, tmp_path):
    assert cause in run_retrograde("check", rewritten(tmp_path / "bad.rgz", entry, change), status=2).stderr


def test_a_truncated_recording_is_refused(run_retrograde, tmp_path):
    (tmp_path / "cut.rgz").write_bytes(STORED.read_bytes()[:-100])
    assert "truncated" in run_retrograde("check", tmp_path / "cut.rgz", status=2).stderr


def mutate(value, generator):
    """Changes or removes one part of a JSON value."""
    if isinstance(value, (dict, list)) and value:
        key = generator.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if generator.random() < 0.2:
            del value[key]
        else:
            value[key] = mutate(value[key], generator)
        return value
    return generator.choice([None, True, 0, 1, 2, 3, 7, -1, 2**40, 0.5, "end", [], {}])


@pytest.mark.parametrize("seed", range(4))
def test_no_damage_to_the_events_crashes_the_program(seed, run_retrograde, tmp_path):
    generator = random.Random(seed)

    def damage(text):
        events = mutate([json.loads(line) for line in text.splitlines()], generator)
        return "\n".join(map(json.dumps, events))

    for _ in range(250 if os.environ.get("RETROGRADE_FULL") else 25):
        result = run_retrograde("check", rewritten(tmp_path / "bad.rgz", "events.jsonl", damage))
        assert result.returncode in (0, 1, 2), result.stderr


def test_a_7b_llama_from_the_meta_device_opens_on_shapes(run_retrograde, tmp_path):
    path = tmp_path / "run.rgz"
    script = ROOT / "tests/benchmarks/scripts/llama_7b.py"
    assert int(run_forked(script, tmp_path, record=[]).stdout) > 6.7e9
    verdict = json.loads(run_retrograde("check", "--json", path, status=0).stdout)
    assert verdict["findings"] == [] and verdict["replay"]["agrees"]
    # Only the few constants that are made on the CPU take memory.
    assert "do not fit" not in run_retrograde("check", "--max-memory", "64MB", path, status=0).stdout


def test_a_model_built_on_the_meta_device_replays_with_its_real_weights(record_text, run_retrograde, tmp_path):
    record_text(
        "with torch.device('meta'):\n"
        "    unused, layer = torch.nn.Linear(10**6, 10**6), torch.nn.Linear(3, 2)\n"
        "layer.load_state_dict(torch.nn.Linear(3, 2).state_dict(), assign=True)\n"
        "layer(torch.randn(4, 3)).square().sum().backward()\n"
    )
    verdict = json.loads(run_retrograde("check", "--json", tmp_path / "run.rgz", status=0).stdout)
    assert verdict["replay"]["agrees"] and verdict["replay"]["gradient_error"] < 1e-5


@pytest.mark.parametrize("bad", ["{", "", "7", "{}, {}"])
def test_a_bad_line_far_into_the_events_is_named(bad, run_retrograde, tmp_path):
    lines = ['{"e": "unknown"}'] * 50_000 + [json.dumps({"e": "unknown", "long": "x" * 600_000}), bad, "{}"]
    path = rewritten(tmp_path / "bad.rgz", "events.jsonl", lambda _: "\n".join(lines))
    assert "line 50002 of events.jsonl, it is not a JSON object" in run_retrograde("check", path, status=2).stderr
