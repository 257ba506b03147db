"""No analysis may overlook what happens only in the imaginary parts."""

import json

import numpy as np
import pytest
import torch

PRELUDE = """import torch
torch.manual_seed(0)
z = torch.complex(torch.tensor([1.0, 2.0, 3.0]), torch.tensor([4.0, 5.0, 6.0])).requires_grad_()
"""


@pytest.fixture
def model(tmp_path):
    def write(body, name="model.py"):
        (tmp_path / name).write_text(PRELUDE + body)
        return tmp_path / name

    return write


@pytest.fixture
def findings(run_retrograde):
    return lambda *arguments: json.loads(run_retrograde("check", "--json", *arguments).stdout)["findings"]


def test_a_silent_write_to_them_is_found(model, findings):
    (finding,) = findings(model("y = (z * z).real.sum()\nz.data.imag.add_(1)\ny.backward()\n"))
    assert (finding["kind"], finding["caused_at"]["line"]) == ("silent-mutation", 5)


def test_a_gradient_that_has_only_them_is_not_zero(model, run_retrograde):
    path = model(
        "for _ in range(12):\n    z.imag.sum().backward()\n"
        "    with torch.no_grad():\n        z -= 0.1 * z.grad\n    z.grad = None\n"
    )
    assert json.loads(run_retrograde("check", "--json", path, status=0).stdout)["findings"] == []
    figures = json.loads(run_retrograde("stats", "--json", path).stdout)["iterations"][0]["parameters"]["z"]
    assert (figures["grad_norm"], figures["zeros"]) == (pytest.approx(3**0.5), 0)


def test_a_nan_in_them_is_placed(model, findings):
    (finding,) = findings(model("(z.imag - 5).square().sqrt().sum().backward()\n"))
    assert (finding["kind"], finding["caused_at"]["line"]) == ("non-finite-gradient", 4)
    assert "element [1]" in json.dumps(finding)


def test_a_write_through_numpy_is_replayed(model, recording_of, run_retrograde):
    recording = recording_of(model("y = (z * z).real.sum()\nz.detach().numpy()[1] += 2j\ny.backward()\n"))
    report = json.loads(run_retrograde("check", "--json", recording, status=1).stdout)
    assert [(each["kind"], each["caused_at"]["line"]) for each in report["findings"]] == [("silent-mutation", 5)]
    assert report["replay"]["worst_gradient_error"] < 1e-6


def test_no_clamp_is_offered_for_what_has_no_order(model, findings):
    (finding,) = findings(model("(z * 0).log().abs().sum().backward()\n"))
    assert finding["kind"] == "non-finite-gradient" and "clamp" not in json.dumps(finding["fixes"]).lower()


def test_runs_that_differ_only_in_them_are_not_the_same(model, run_retrograde):
    a, b = (model(f"(z.real + {k} * z.imag - {k} * z.imag.detach()).sum().backward()\n", f"{k}.py") for k in (1, 2))
    assert "3 of 3 differ; worst at [0]: 1+1j against 1+2j" in run_retrograde("compare", a, b, status=1).stdout


@pytest.mark.parametrize(("factor", "kinds"), [("x.conj()", []), ("x", ["wrong-gradient"])])
def test_gradcheck_notices_a_missing_conjugate(factor, kinds, model, findings):
    path = model(
        "class Square(torch.autograd.Function):\n"
        "    @staticmethod\n    def forward(ctx, x):\n        ctx.save_for_backward(x)\n        return x * x\n"
        "    @staticmethod\n    def backward(ctx, grad):\n        (x,) = ctx.saved_tensors\n"
        f"        return grad * 2 * {factor}\n"
        "Square.apply(z).abs().sum().backward()\n"
    )
    assert [finding["kind"] for finding in findings("--gradcheck", path)] == kinds


def test_a_dump_has_both_parts(model, run_retrograde):
    variables = json.loads(run_retrograde("dump", model("z.imag.sum().backward()\n"), status=0).stdout)["variables"]
    assert (variables["z"]["values"], variables["z"]["grad"]) == ([1, 4, 2, 5, 3, 6], [0, 1] * 3)


@pytest.mark.parametrize("code", ["z[0].item()", "z.tolist()", "torch.tensor([z[0], z[1]])"])
def test_a_model_file_never_takes_the_real_part_for_the_number(code, model, run_retrograde):
    assert "complex number" in run_retrograde("check", model(f"print({code})\n"), status=2).stderr


class Parts(torch.nn.Module):
    def forward(self, x):
        return x * 1


@pytest.mark.parametrize("dtype", ["<c8", ">c16"])
def test_an_input_file_keeps_them(dtype, run_retrograde, tmp_path):
    torch.export.save(torch.export.export(Parts(), (torch.ones(2, dtype=torch.cfloat),)), tmp_path / "model.pt2")
    np.save(tmp_path / "x.npy", np.array([1 + 2j, 3 - 4j], dtype))
    dumped = run_retrograde("dump", "--inputs", tmp_path / "x.npy", tmp_path / "model.pt2", status=0).stdout
    assert json.loads(dumped)["variables"]["output_0"]["values"] == [1, 2, 3, -4]
    assert json.loads(dumped)["backward_order"][-1] == "AccumulateGrad"
