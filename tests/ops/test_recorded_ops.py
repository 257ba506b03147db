"""Complex numbers, FFT, linear algebra and the rarer layers, against PyTorch: recorded, and in model files."""

import json
from pathlib import Path

import pytest
from support import oracle
from support.forked_runs import run_forked

CALLS = (Path(__file__).parent / "scripts/calls.py").read_text()
GROUPS = ["complex_numbers", "fourier", "linear_algebra", "layers"]
ONLY_RECORDED = {
    "lstm": "lstm = torch.nn.LSTM(6, 5, 2, bidirectional=True)\ndifferentiate([lstm(x.float())[0]])",
    "weight_norm": "layer = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(6, 2))\n"
    "differentiate([layer(x.float())])",
    "complex_parameter": "gain = torch.nn.Parameter(torch.randn(4, dtype=torch.cdouble))\n"
    "for _ in range(3):\n    differentiate([torch.fft.rfft(x) * gain])\n    torch.optim.Adam([gain]).step()\n"
    "    gain.grad = x.grad = None",
    "complex_convolution": "z = torch.complex(a, a.flip(0))\ndifferentiate([F.conv1d(z, z[:, :, :2])])",
    "spectrogram": "window = torch.arange(8, dtype=x.dtype).sin()\n"
    "differentiate([torch.stft(x.view(2, 24), 8, window=window, return_complex=True).abs().log()])",
}


@pytest.fixture
def recorded(run_retrograde, tmp_path):
    def check(text, status):
        (tmp_path / "script.py").write_text(text)
        run_forked("script.py", tmp_path, record=[])
        return json.loads(run_retrograde("check", "--json", tmp_path / "run.rgz", status=status).stdout)

    return check


@pytest.mark.parametrize("name", [*GROUPS, *ONLY_RECORDED])
def test_a_replay_computes_them_itself(name, recorded):
    replay = recorded(CALLS + ONLY_RECORDED.get(name, f"differentiate({name}())"), status=0)["replay"]
    assert replay["agrees"] and replay["opaque_ops"] == [], replay
    assert replay["worst_gradient_error"] < (1e-4 if name in ONLY_RECORDED else 1e-9)


@pytest.mark.parametrize("group", GROUPS)
def test_a_model_file_gives_pytorchs_nodes_and_gradients(group, run_retrograde, tmp_path):
    source = f"{CALLS}differentiate({group}())\n"
    path = tmp_path / "model.py"
    path.write_text(source)
    report = json.loads(run_retrograde("check", "--json", path, status=0).stdout)
    dump = json.loads(run_retrograde("dump", path, status=0).stdout)
    assert list(oracle.differences(oracle.run(source), report, dump)) == []


def test_an_op_with_no_complex_kernel_is_opaque_or_refused_and_never_wrong(recorded, run_retrograde, tmp_path):
    source = CALLS + "z = torch.complex(a, a.flip(0))\ndifferentiate([torch.addcmul(z, z, z.conj()), z.conj().imag])"
    replay = recorded(source, status=0)["replay"]
    assert "addcmul" in replay["opaque_ops"] and replay["worst_gradient_error"] < 1e-9
    assert "addcmul for complex" in run_retrograde("check", tmp_path / "script.py", status=2).stderr


def test_a_nan_from_equal_eigenvalues_is_blamed_on_the_decomposition(recorded):
    text = "import torch\na = torch.eye(3, requires_grad=True)\nv = torch.linalg.eigh(a * 2)[1]\nv.sum().backward()\n"
    finding = recorded(text, status=1)["findings"][0]
    assert (finding["kind"], finding["node"]) == ("non-finite-gradient", "LinalgEighBackward0")
    assert finding["caused_at"]["line"] == 3
