"""A shrunk script fails under real PyTorch as the original did."""

import ast
import json
from pathlib import Path

import pytest
import torch
from support.paths import CASES
from support.pytorch_runs import run_under_pytorch

WORDS = {
    "saved-tensor-modified": "modified by an inplace operation",
    "graph-freed": "through the graph a second time",
    "saved-tensor-detached": "has been detached in-place",
}


def failing_cases(group):
    cases = json.loads((CASES / group / "expected.json").read_text())
    findings = {name: case["finding"] for name, case in cases.items() if case["finding"]}
    return {name: finding for name, finding in findings.items() if finding["severity"] == "error"}


def shrunk(run_retrograde, path, folder, *options):
    output = folder / "repro.py"
    result = run_retrograde("shrink", path, "-o", output, *options, status=0)
    return output, "only PyTorch has" in result.stderr


def largest_tensor(ending):
    return max(value.numel() for name, value in ending.variables.items() if torch.is_tensor(value) and name != "_")


def assert_opens_with(run_retrograde, repro, finding):
    ours = json.loads(run_retrograde("check", "--json", repro, status=1).stdout)["findings"][0]
    assert (ours["kind"], ours["node"]) == (finding["kind"], finding.get("node"))


@pytest.mark.parametrize("name", failing_cases("semantics"))
def test_a_model_file_shrinks(name, run_retrograde, tmp_path):
    path = CASES / "semantics" / name
    repro, _ = shrunk(run_retrograde, path, tmp_path)
    finding = failing_cases("semantics")[name]
    assert_opens_with(run_retrograde, repro, finding)
    original, ending = run_under_pytorch(path.read_text()), run_under_pytorch(repro.read_text())
    assert ending.error and ending.node == original.node
    assert ending.error[:40] == original.error[:40]


@pytest.mark.parametrize("name", [name for name, finding in failing_cases("field").items() if finding["kind"] in WORDS])
def test_a_field_case_shrinks_to_fifteen_statements(name, field_recording, run_retrograde, tmp_path):
    finding = failing_cases("field")[name]
    repro, needs_opaque_op = shrunk(run_retrograde, field_recording(Path(name).stem), tmp_path)
    source = repro.read_text()
    assert sum(isinstance(node, ast.stmt) for node in ast.walk(ast.parse(source))) <= 15
    assert any(f"({name}:{line})" in source for line in finding["caused_at"])
    ending = run_under_pytorch(source)
    assert WORDS[finding["kind"]] in ending.error
    assert ending.node == finding["node"]
    assert largest_tensor(ending) <= 64
    assert not needs_opaque_op
    assert_opens_with(run_retrograde, repro, finding)


def test_shapes_that_depend_on_each_other_shrink_together(run_retrograde, tmp_path):
    path = tmp_path / "model.py"
    path.write_text(
        "import torch\nimport torch.nn.functional as F\n"
        "features = torch.randn(8, 96 * 10 * 10, requires_grad=True) * 1\n"
        "kernel = torch.randn(64, 32, 3, 3, requires_grad=True)\n"
        "maps = F.conv2d(features.view(8, 96, 10, 10)[:, 32:64], kernel, padding=1)\n"
        "features[5] = 0\nmaps.sum().backward()\n"
    )
    ending = run_under_pytorch(shrunk(run_retrograde, path, tmp_path)[0].read_text())
    assert ending.node == "ConvolutionBackward0"
    assert largest_tensor(ending) <= 1000


def test_no_data_is_kept_and_names_can_go_too(run_retrograde, tmp_path):
    path = tmp_path / "payroll.py"
    path.write_text(
        "import torch\nsalary = torch.tensor([7193.0, 8251.0], requires_grad=True)\n"
        "bonus = salary.sqrt()\nbonus.mul_(salary[0].item())\nbonus.sum().backward()\n"
    )
    source = shrunk(run_retrograde, path, tmp_path)[0].read_text()
    assert "salary" in source and "7193" not in source and "8251" not in source
    source = shrunk(run_retrograde, path, tmp_path, "--redact")[0].read_text()
    assert not any(word in source for word in ("salary", "bonus", "payroll"))


def test_a_run_without_an_error_is_refused_and_nothing_is_overwritten(run_retrograde, tmp_path):
    path = tmp_path / "model.py"
    path.write_text("x = 1\n")
    assert "no error to reproduce" in run_retrograde("shrink", path, "-o", tmp_path / "out.py", status=2).stderr
    assert "not be overwritten" in run_retrograde("shrink", path, "-o", path, status=2).stderr
    assert [file.name for file in tmp_path.iterdir()] == ["model.py"] and path.read_text() == "x = 1\n"


def assert_warns_alike(run_retrograde, repro, kind, name, lines):
    """Retrograde blames the statement that cites the original's line, and PyTorch's gradient is indeed bad."""
    source = repro.read_text()
    finding = json.loads(run_retrograde("check", "--json", repro, status=1).stdout)["findings"][0]
    assert (finding["kind"], finding["severity"]) == (kind, "warning")
    blamed = source.splitlines()[finding["caused_at"]["line"] - 1]
    assert any(blamed.endswith(f"# the cause ({name}:{line})") for line in lines)
    assert sum(isinstance(node, ast.stmt) for node in ast.walk(ast.parse(source))) <= 15

    def gradients_of(text):
        ending = run_under_pytorch(text)
        assert ending.error is None and largest_tensor(ending) <= 256
        tensors = [value for value in ending.variables.values() if torch.is_tensor(value)]
        return torch.cat([tensor.grad.flatten() for tensor in tensors if tensor.is_leaf and tensor.grad is not None])

    if kind == "non-finite-gradient":
        assert not gradients_of(source).isfinite().all()
    else:
        unspoilt = source.replace(blamed, blamed.removesuffix(blamed.lstrip()) + "pass")
        assert not torch.equal(gradients_of(source), gradients_of(unspoilt))


@pytest.mark.parametrize(
    "name",
    [
        "semantics/silent/sqrt_of_zero.py",
        "semantics/silent/where_hides_a_log_of_zero.py",
        "semantics/silent/write_through_data.py",
        "semantics/silent/tensor_kept_on_ctx_is_modified.py",
        "field/batchnorm_two_domains.py",
        "field/gaze_angular_error.py",
        "field/padded_set_attention.py",
        "field/rainfall_log_error.py",
        "field/siamese_duplicate_pairs.py",
    ],
)
def test_a_warning_shrinks(name, recording_of, run_retrograde, tmp_path):
    group, key = name.split("/", 1)
    wanted = json.loads((CASES / group / "expected.json").read_text())[key]["finding"]
    path = recording_of(CASES / name) if group == "field" else CASES / name
    repro, _ = shrunk(run_retrograde, path, tmp_path)
    assert_warns_alike(run_retrograde, repro, wanted["kind"], Path(name).name, wanted["caused_at"])


@pytest.mark.parametrize(
    "code",
    [
        "(w - 7193.25).log().square()",
        "(w * 7193.25).exp()",
        "w / (w - w).sum(1, keepdim=True)",
        "w * (torch.ones(9, 30) - 7193.25).sqrt()",
        "(w + 7193.25).acos()",
    ],
)
def test_a_nan_is_reproduced_without_the_values_that_gave_it(code, run_retrograde, tmp_path):
    path = tmp_path / "model.py"
    path.write_text(f"import torch\nw = torch.rand(9, 30, requires_grad=True)\ny = {code}\ny.mean().backward()\n")
    repro, _ = shrunk(run_retrograde, path, tmp_path)
    assert_warns_alike(run_retrograde, repro, "non-finite-gradient", "model.py", [3])
    assert "719" not in repro.read_text()


def test_a_warning_that_needs_the_whole_run_is_refused(field_recording, run_retrograde, tmp_path):
    result = run_retrograde("shrink", field_recording("epoch_loss_average"), "-o", tmp_path / "out.py", status=2)
    assert "its warning graph-leak needs more" in result.stderr


def recording_of_two_backwards(recording_of, folder, code):
    script = folder / "twice.py"
    script.write_text(
        "import torch\nimport torch.nn.functional as F\nw = torch.rand(2, 6, 6, 6, requires_grad=True)\n"
        f"loss = ({code}).sum()\nloss.backward()\nloss.backward()\n"
    )
    return recording_of(script, status=1)


@pytest.mark.parametrize(
    "code",
    [
        "F.avg_pool3d(w, 5, padding=2)",
        "torch.linalg.lu_factor(w).LU",
        "torch.linalg.lu(w).U",
        "torch.nn.LSTM(6, 12, bias=False)(w[0])[0]",
        "torch.ops.aten.max_pool2d_with_indices_backward(w, w, [1], [1], [0], [1], False, w.long())",
    ],
)
def test_pytorch_accepts_the_sizes_and_arguments_of_a_repro(code, recording_of, run_retrograde, tmp_path):
    repro, _ = shrunk(run_retrograde, recording_of_two_backwards(recording_of, tmp_path, code), tmp_path)
    assert WORDS["graph-freed"] in run_under_pytorch(repro.read_text()).error


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("torch.sparse.mm(torch.eye(6).to_sparse_csr(), w[0, 0], 'amax')", "no sparse tensors"),
        ("w.clone().nextafter_(torch.ones(6))", "nextafter_, which the engine cannot run"),
    ],
)
def test_what_no_repro_can_show_is_refused_with_the_reason(code, reason, recording_of, run_retrograde, tmp_path):
    recording = recording_of_two_backwards(recording_of, tmp_path, code)
    assert reason in run_retrograde("shrink", recording, "-o", tmp_path / "out.py", status=2).stderr
