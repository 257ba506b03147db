"""Input that no real program gives, of the kinds on which the fuzz targets have failed."""

import functools
import json
import operator
import os
import struct
import subprocess
import zipfile

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.helper import make_node
from support.archives import rewrite_zip, rewritten
from support.forked_runs import run_forked
from support.onnx_files import onnx_file
from support.paths import ROOT

ONE = {"tensor": 1}
HUGE = "torch.ones(1).expand(10**6, 10**6)"


@pytest.fixture
def check(run_retrograde, tmp_path):
    def run(code, *flags):
        (tmp_path / "model.py").write_text(f"import torch\n{code}\n")
        result = run_retrograde("check", *flags, tmp_path / "model.py")
        return result.returncode, " ".join((result.stdout + result.stderr).split())

    return run


@pytest.mark.parametrize(
    ("code", "flag"),
    [
        (f"{HUGE}.sum()", "--max-memory"),
        ("torch.ones(0, 10**12).sum(0)", "--max-memory"),
        (f"{HUGE}.view(-1).unbind()", "--max-ops"),
        (f"{HUGE}.view(-1).split(1)", "--max-ops"),
        ("torch.ones(0).chunk(10**12)", "--max-ops"),
        ("torch.ones(3).tensor_split(10**12)", "--max-ops"),
    ],
)
def test_work_that_takes_no_tensor_memory_is_limited_too(check, code, flag):
    status, text = check(code)
    assert status == 2 and flag in text


def test_each_piece_of_a_split_by_sizes_counts_as_an_op(check):
    status, text = check("torch.ones(1000).split([1] * 1000)", "--max-ops", "100")
    assert status == 2 and "--max-ops" in text


ENDLESS_LOOP = """
x = torch.ones(1, requires_grad=True)
text = "x" * 10**5
def fail(grad):
    raise ValueError(text)
class Same(torch.autograd.Function):
    @staticmethod
    def forward(ctx, *inputs):
        ctx.save_for_backward(*inputs)
    @staticmethod
    def backward(ctx):
        pass
hooked = x * 2
hooked.register_hook(fail)
freed = x
for _ in range(1000):
    freed = freed.exp()
freed.backward()
many = [x] * 100
while True:
    try:
        {}
    except Exception:
        pass
"""


@pytest.mark.parametrize(
    "body",
    [
        "x * 2",
        "x.requires_grad_()",
        "x.register_hook(fail).remove()",
        "hooked.backward(retain_graph=True)",
        "freed.backward()",
        "Same.apply(*many)",
        "torch.div(x, x, rounding_mode=text)",
    ],
)
def test_the_record_of_an_endless_loop_is_limited(check, body):
    status, text = check(
        ENDLESS_LOOP.format(body), "--max-trace", "4MB", "--max-ops", "100000", "--max-steps", "2000000"
    )
    assert status == 2 and "--max-trace" in text


def test_an_expanded_infinity_is_scanned_once(check):
    assert check("(torch.ones(1) / 0).expand(10**6, 10**6)[0]")[0] == 0


def test_settings_beyond_the_range_of_integers(run_retrograde, tmp_path):
    (tmp_path / "model.py").write_text(
        "import torch\n"
        "x = torch.arange(3)\n"
        "print(torch.ops.aten.threshold_backward(x, x, float('inf')).tolist())\n"
        "print(torch.ops.aten.upsample_nearest1d(x.float().view(1, 1, 3), [2], 1e-300).tolist())\n"
    )
    assert run_retrograde("dump", tmp_path / "model.py", status=0).stderr == "[0, 0, 0]\n[[[0.0, 2.0]]]\n"


def test_a_fused_step_needs_its_numbers(check):
    status, text = check(
        "one = lambda: [torch.ones(2)]\n"
        "torch.ops.aten._fused_sgd_(one(), one(), one(), weight_decay=0., momentum=0., lr=1., dampening=0.,\n"
        "    nesterov=False, maximize=False, is_first_step=False, found_inf=torch.ones(0))"
    )
    assert status == 1 and "has no element 0" in text


@pytest.fixture
def replay(run_retrograde, tmp_path):
    def run(op, arguments, outputs=()):
        fresh = {"tensor": 1, "shape": [1], "dtype": "int64", "version": 0}
        events = [
            {"e": "op", "op": "ones", "stack": 0, "args": [[1], {"dtype": "int64"}], "outputs": [fresh]},
            {"e": "op", "op": op, "stack": 0, "args": arguments, "outputs": [{**fresh, **each} for each in outputs]},
        ]
        path = rewritten(tmp_path / "odd.rgz", "events.jsonl", lambda _: "\n".join(map(json.dumps, events)))
        return " ".join(run_retrograde("check", path, status=1).stdout.split())

    return run


def test_an_argument_of_the_wrong_kind_is_refused(replay):
    assert "wrong kind of value" in replay("scatter.value", [ONE, 0, ONE, ONE])
    assert "wrong kind of value" in replay("_foreach_sqrt_", [ONE])


def test_a_complex_result_has_a_shape_alone(replay):
    result = {"tensor": 2, "shape": [], "dtype": "complex64"}
    assert "replay-differs" not in replay("sum.dim_IntList", [ONE, [0], False, {"dtype": "complex64"}], [result])


def test_a_version_out_of_range_is_corrupt(run_retrograde, tmp_path):
    event = {"e": "op", "op": "zeros", "stack": 0, "args": [[1]], "versions": [2**63 - 1]}
    path = rewritten(tmp_path / "odd.rgz", "events.jsonl", lambda _: json.dumps(event))
    assert '"versions" is 9223372036854775807, which is out of range' in run_retrograde("check", path, status=2).stderr


def test_a_split_that_the_engine_cannot_follow_still_gets_its_verdict(run_retrograde, tmp_path):
    run_forked(ROOT / "tests/cases/semantics/view/chunk_output_modified.py", tmp_path, record=[])

    def spoil(text):
        events = [json.loads(line) for line in text.splitlines()]
        next(event for event in events if event.get("op") == "split.Tensor")["args"][2] = 5
        return "\n".join(map(json.dumps, events))

    rewrite_zip(tmp_path / "run.rgz", lambda name, data: spoil(data) if name == "events.jsonl" else data)
    assert "error[view-modified" in run_retrograde("check", tmp_path / "run.rgz", status=1).stdout


def test_an_onnx_input_with_no_name_is_not_the_missing_one(run_retrograde, tmp_path):
    scales = numpy_helper.from_array(np.ones(4, np.float32), "scales")
    path = onnx_file(
        tmp_path / "model.onnx", [make_node("Resize", ["", "scales"], ["y"])], {"": (1, 1, 2, 2)}, [scales]
    )
    assert "an input is missing" in run_retrograde("check", path, status=2).stderr


@pytest.mark.parametrize("size", [1e308, -1, 2**63, 1.5])
def test_safetensors_sizes_are_whole_numbers(size, run_retrograde, tmp_path):
    header = json.dumps({"x": {"dtype": "F32", "shape": [size], "data_offsets": [0, 4]}}).encode()
    (tmp_path / "x.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(4))
    model = onnx_file(tmp_path / "model.onnx", [make_node("Relu", ["x"], ["y"])], {"x": (1,)})
    assert "whole numbers" in run_retrograde("check", "--inputs", tmp_path / "x.safetensors", model, status=2).stderr


def test_the_code_that_runs_a_model_file_calls_nothing_that_reaches_files_or_processes(binary):
    def reaches_out(folder):
        (library,) = (binary.parents[1] / "core" / folder).glob("libretrograde_*.a")
        listing = subprocess.check_output(["nm", "--undefined-only", "--demangle", library], text=True)
        symbols = {line.split(None, 1)[1] for line in listing.splitlines() if line.lstrip().startswith("U ")}
        calls = (
            "open open64 openat fopen creat opendir system popen fork execv execvp posix_spawn socket dlopen syscall"
        )
        parts = ("filesystem", "filebuf", "fstream", "retrograde::readFile", "retrograde::writeFile", "ZipArchive")
        return {symbol for symbol in symbols if symbol in calls.split() or any(part in symbol for part in parts)}

    assert reaches_out("load/formats")
    for folder in ("load/script", "engine", "ops", "autograd", "trace", "program", "tensor"):
        assert reaches_out(folder) == set(), folder


def places_in(value, path=()):
    """The path to each field of a JSON value, and to the first and last item of each list."""
    keys = value if isinstance(value, dict) else {0, len(value) - 1} if isinstance(value, list) and value else ()
    for key in keys:
        yield (*path, key)
        yield from places_in(value[key], (*path, key))


def test_no_missing_field_of_an_event_crashes_the_program(run_retrograde, tmp_path):
    """Nulls each field of each kind of event in the first recording that has it; with RETROGRADE_FULL, in all."""
    tried, crashes = set(), []
    for script in sorted(ROOT.glob("tests/cases/semantics/**/*.py")) + sorted(ROOT.glob("tests/recorder/scripts/*.py")):
        run_forked(script, tmp_path, record=[])
        with zipfile.ZipFile(tmp_path / "run.rgz") as archive:
            lines = archive.read("events.jsonl").decode().splitlines()
        for number, line in enumerate(lines):
            for *parents, last in places_in(json.loads(line)):
                event = json.loads(line)
                shape = [min(key, 1) if isinstance(key, int) else key for key in (*parents, last)]
                kind = (script if os.environ.get("RETROGRADE_FULL") else None, event["e"], *shape)
                if kind in tried:
                    continue
                tried.add(kind)
                functools.reduce(operator.getitem, parents, event)[last] = None
                damaged = "\n".join([*lines[:number], json.dumps(event), *lines[number + 1 :]])
                bad = rewritten(tmp_path / "bad.rgz", "events.jsonl", lambda _, new=damaged: new, tmp_path / "run.rgz")
                if run_retrograde("check", bad).returncode not in (0, 1, 2):
                    crashes.append((script.name, *kind[1:]))
    assert len(tried) > 300 and crashes == []
