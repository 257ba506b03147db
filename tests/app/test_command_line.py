"""The frame of the command line, and check, dump and compare as a script would call them."""

import json
import os
import pty
import re
import struct
import subprocess
import sys

import pytest
from support.paths import ROOT

FAULTY = ROOT / "resources/examples/overwritten_activation.py"
FIXED = ROOT / "resources/examples/overwritten_activation_fixed.py"


@pytest.fixture
def model(tmp_path):
    def write(body, name="model.py"):
        path = tmp_path / name
        path.write_text(f"import torch\n{body}\n")
        return path

    return write


def read_safetensors(path):
    data = path.read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    header = json.loads(data[8 : 8 + length])
    header.pop("__metadata__", None)
    body = data[8 + length :]
    return {name: memoryview(body[slice(*entry["data_offsets"])]).cast("f").tolist() for name, entry in header.items()}


def test_check_exits_by_what_it_finds_and_needs_no_display(run_retrograde):
    headless = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    headless["QT_QPA_PLATFORM"] = "xcb"
    assert "No problems found" in run_retrograde("check", FIXED, status=0, env=headless).stdout
    assert "error[saved-tensor-modified]" in run_retrograde("check", FAULTY, status=1, env=headless).stdout
    assert "warning[" in run_retrograde("check", ROOT / "resources/examples/masked_log.py", status=1).stdout
    run_retrograde("dump", FAULTY, status=0, env=headless)


def test_an_ignored_warning_is_a_note(run_retrograde):
    ignored = ["--ignore", "non-finite-gradient", "--ignore", "graph-leak"]
    checked = run_retrograde("check", "--json", *ignored, ROOT / "resources/examples/masked_log.py", status=0)
    findings = json.loads(checked.stdout)["findings"]
    assert [(finding["kind"], finding["severity"]) for finding in findings] == [("non-finite-gradient", "note")]


def test_json_stands_alone_on_standard_output(run_retrograde, model):
    path = model("print('hello')\nx = torch.ones(2, requires_grad=True)\n(x * 2).backward()")
    result = run_retrograde("check", "--json", path, status=1)
    report = json.loads(result.stdout)
    (finding,) = report["findings"]
    assert result.stderr == "hello\n"
    assert report["schema"] == 1 and "replay" not in report
    assert (finding["kind"], finding["node"], finding["created_at"]) == ("non-scalar-root", None, None)
    assert (finding["caused_at"]["file"], finding["caused_at"]["line"]) == (str(path), 4)


def test_keep_going_shows_both_racing_errors(run_retrograde):
    path = ROOT / "tests/cases/semantics/core/two_errors_race.py"
    findings = json.loads(run_retrograde("check", "--json", "--keep-going", path, status=1).stdout)["findings"]
    assert [(f["kind"], f["races_with"]) for f in findings] == [("non-scalar-root", [1]), ("backward-raised", [0])]


def test_colour_is_for_terminals(run_retrograde, binary):
    plain = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "CLICOLOR_FORCE")}

    def on_terminal(**extra):
        reader, writer = pty.openpty()
        subprocess.run([binary, "check", FIXED], stdout=writer, env={**plain, "TERM": "xterm", **extra}, check=True)
        text = os.read(reader, 4096)
        os.close(reader)
        os.close(writer)
        return text

    assert b"\x1b[" in on_terminal()
    assert b"\x1b[" not in on_terminal(NO_COLOR="1")
    assert "\x1b[" not in run_retrograde("check", FAULTY, env=plain).stdout


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["check"], "FILE is required"),
        (["check", "--frob", FIXED], "--frob"),
        (["chekc", FIXED], "no command 'chekc'"),
        (["check", "missing.py"], "missing.py: "),
        (["check", "--seed", "soon", FIXED], "--seed takes a whole number"),
        (["check", "--max-memory", "lots", FIXED], "--max-memory takes a size"),
        (["check", "--max-ops", "3", FIXED], "raise it with --max-ops"),
        (["check", "--size", "batch", FIXED], "NAME=N"),
        (["check", "--ignore", "graph-freed", FIXED], "The kinds are non-finite-gradient, "),
        (["record", "--ignore", "nothing", FIXED], "--ignore takes a kind of warning"),
        (["record", "--python", sys.executable, "--iterations", "some", FIXED], "not a range of iterations"),
        (["compare", "--rtol", "-1", FIXED, FIXED], "cannot be negative"),
    ],
)
def test_unusable_arguments_exit_with_2(run_retrograde, arguments, reason):
    result = run_retrograde(*arguments, status=2)
    assert reason in result.stderr and result.stdout == ""


def test_unusable_input_names_its_place(run_retrograde, model):
    path = model("x = torch.onez(2)")
    assert run_retrograde("check", "--json", path, status=2).stderr.startswith(f"{path}:2:5: ")


def test_a_failed_write_to_standard_output_is_an_error(binary):
    with open("/dev/full", "w") as full:
        result = subprocess.run([binary, "dump", FIXED], stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 2 and "standard output" in result.stderr


def test_help_lists_the_commands(run_retrograde):
    overview = run_retrograde("--help", status=0).stdout
    for command in ("check", "dump", "compare"):
        assert f"  {command} " in overview
        assert "--max-memory" in run_retrograde(command, "--help", status=0).stdout


def test_the_manual_gives_every_limit_with_its_default(run_retrograde):
    text = " ".join(run_retrograde("check", "--help", status=0).stdout.split())
    limits = re.findall(r"(--max-[\w-]+ \w+) Limit on .*?\(default (\w+)\)", text)
    manual = re.findall(r"\| `(--max-[\w-]+ \w+)` \|.*\| (\w+) \|", (ROOT / "docs/command-line.md").read_text())
    assert limits and manual == limits


def test_dump_gives_small_values_and_writes_all(run_retrograde, model, tmp_path):
    path = model(
        "x = torch.arange(300.0, requires_grad=True)\n"
        "odd = torch.tensor([0.0, 1.0, -1.0, 0.1]) / torch.tensor([0.0, 0.0, 0.0, 1.0])\n"
        "(x * x).sum().backward()"
    )
    out = tmp_path / "out.safetensors"
    state = json.loads(run_retrograde("dump", "--tensors", out, path, status=0).stdout)
    assert state["backward_order"] == ["SumBackward0", "MulBackward0", "AccumulateGrad"]
    assert state["variables"]["odd"]["values"] == ["nan", "inf", "-inf", 0.1]
    assert state["variables"]["x"]["values"] is None
    assert read_safetensors(out)["x.grad"] == [2 * i for i in range(300)]

    source = path.read_text()
    run_retrograde("dump", "--tensors", path, path, status=2)
    assert path.read_text() == source


def test_the_seed_decides_the_random_values(run_retrograde, model):
    def values(body, *options):
        return json.loads(run_retrograde("dump", *options, model(body), status=0).stdout)["variables"]["x"]["values"]

    assert values("x = torch.rand(2)", "--seed", "7") == values("torch.manual_seed(7)\nx = torch.rand(2)")
    assert values("x = torch.rand(2)", "--seed", "7") != values("x = torch.rand(2)")


def test_compare_exits_by_whether_the_runs_differ(run_retrograde, model):
    template = "x = torch.randn(5, requires_grad=True)\ny = {}\ny.sum().backward()"
    before = model(template.format("x * x.sigmoid()"), "a.py")
    same = model(template.format("torch.nn.functional.silu(x)"), "b.py")
    other = model(template.format("torch.nn.functional.gelu(x)"), "c.py")
    assert "The runs agree" in run_retrograde("compare", before, same, status=0).stdout
    assert "`gelu` (c.py:3) in B" in run_retrograde("compare", same, other, status=1).stdout
    report = json.loads(run_retrograde("compare", "--json", same, other, status=1).stdout)
    assert report["same"] is False
    assert (report["first_difference"]["a"]["op"], report["first_difference"]["b"]["line"]) == ("silu", 3)
    assert {"name": "x.grad", "agreement": "differs"}.items() <= report["tensors"][1].items()
    assert "nothing can be compared" in run_retrograde("compare", model("pass"), model("pass"), status=2).stderr


def test_a_run_without_ops_is_unusable_but_record_keeps_the_scripts_status(run_retrograde, tmp_path):
    (tmp_path / "idle.py").write_text("raise SystemExit(0)\n")
    recorded = run_retrograde("record", "--python", sys.executable, "idle.py", cwd=tmp_path, status=0)
    checked = run_retrograde("check", "run.rgz", cwd=tmp_path, status=2)
    assert "no op" in checked.stderr.lower() and checked.stderr in recorded.stderr
    assert "No problems found" not in recorded.stderr and "step through" not in recorded.stderr


def test_own_counts_an_installed_package_as_the_users_code(run_retrograde, tmp_path):
    packages = tmp_path / "site-packages"
    packages.mkdir()
    (packages / "other.py").touch()
    (packages / "fitter.py").write_text("def fit(x):\n    x.exp().add_(1).sum().backward()\n")
    (tmp_path / "train.py").write_text("import torch, fitter\nfitter.fit(torch.ones(2, requires_grad=True))\n")
    command = ["record", "--python", sys.executable, "--own", "fitter", "--own", "other", "--no-check", "train.py"]
    run_retrograde(*command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(packages)}, status=1)
    (finding,) = json.loads(run_retrograde("check", "--json", tmp_path / "run.rgz", status=1).stdout)["findings"]
    assert finding["caused_at"]["file"] == str(packages / "fitter.py") and not finding["caused_at"].get("inner")
