"""Exports models with PyTorch, opens the files, and compares outputs and gradients with PyTorch's own."""

import json
import pickle

import numpy as np
import pytest
import torch
from onnx import helper
from safetensors.torch import save_file
from support.archives import rewrite_zip
from support.exported_models import (
    Wrapped,
    built,
    encoder,
    export_onnx,
    export_pt2,
    gpt2,
    image_layers,
    recurrent,
    resnet18,
    rotary,
    spectral,
)
from support.onnx_files import onnx_file
from torch import nn
from torch.utils._pytree import tree_leaves

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    ("make", "name"),
    [(gpt2, "model.pt2"), (spectral, "model.pt2"), (rotary, "model.pt2"), (recurrent, "model.onnx")]
    + [(make, name) for make in (resnet18, encoder, image_layers) for name in ("model.pt2", "model.onnx")],
)
def test_model_gives_pytorchs_outputs_and_gradients(agrees, run_retrograde, tmp_path, make, name):
    model, x = built(make)
    if make is resnet18:
        # In single precision, rounding flips a ReLU now and then, even between two runs of PyTorch.
        model, x = model.double(), x.double()
    path = (export_pt2 if name.endswith(".pt2") else export_onnx)(model, x, tmp_path / name)
    agrees(path, model, x)
    output = json.loads(run_retrograde("dump", "--shapes-only", path, status=0).stdout)["variables"]["output_0"]
    assert output["shape"] == list(tree_leaves(model(x))[0].shape)
    assert output["values"] is None


@pytest.mark.parametrize("make", [encoder, image_layers])
def test_decomposed_pt2(agrees, tmp_path, make):
    model, x = built(make)
    torch.export.save(torch.export.export(model, (x,)).run_decompositions(), tmp_path / "model.pt2")
    agrees(tmp_path / "model.pt2", model, x)


class Mutating(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 4)
        self.rnn = nn.GRU(4, 2)
        self.register_buffer("offset", torch.arange(4.0), persistent=False)

    def forward(self, x):
        y = self.linear(x)
        with torch.no_grad():
            scale = y.abs().amax() + self.offset
        y[:, 1] *= 3
        y[:, [0, 2]] += torch.tensor(2.0)
        flat = (y / scale).view(x.shape[0] * 2, -1)
        return {"flat": flat * flat.detach() * y[0, 0].item(), "state": self.rnn(y[:2])[1]}


def test_pt2_with_writes_no_grad_and_dynamic_sizes(agrees, run_retrograde, refusal, tmp_path):
    model, x = built(lambda: (Mutating(), torch.randn(4, 3)))
    path = export_pt2(model, x, tmp_path / "model.pt2", dynamic_shapes=({0: torch.export.Dim("n", min=3, max=9)},))
    agrees(path, model, torch.randn(7, 3))
    agrees(path, model, x, "--loss", "flat", loss=0)
    agrees(path, model, x, "--loss", "output_1", loss=1)
    variables = json.loads(run_retrograde("dump", "--size", "x.0=5", path, status=0).stdout)["variables"]
    assert variables["output_0"]["shape"] == [10, 2]
    assert "from 3 to 9, not 10" in refusal("--size", "x.0=10", path)
    assert "no dynamic size 'width'" in refusal("--size", "width=3", path)
    assert "outputs are flat, state" in refusal("--loss", "logits", path)


class Overwriting(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x):
        y = self.linear(x).exp()
        y[:, 0] += 1
        return y


def test_overwritten_saved_tensor_is_traced_to_its_line(run_retrograde, tmp_path):
    path = export_pt2(Overwriting(), torch.randn(2, 3), tmp_path / "model.pt2")
    finding = json.loads(run_retrograde("check", "--json", path, status=1).stdout)["findings"][0]
    first = Overwriting.forward.__code__.co_firstlineno
    assert (finding["kind"], finding["node"]) == ("saved-tensor-modified", "ExpBackward0")
    assert finding["created_at"] == {"file": __file__, "line": first + 1}
    assert finding["caused_at"] == {"file": __file__, "line": first + 2}
    assert "y[:, 0] += 1" in run_retrograde("check", path, status=1).stdout


def test_input_files(dump, refusal, linear_files, tmp_path):
    model, _, path = linear_files
    x = torch.randn(5, 3)
    np.save(tmp_path / "plain.npy", x.numpy())
    np.save(tmp_path / "odd.npy", np.asfortranarray(x.numpy().astype(">f8")))
    np.savez_compressed(tmp_path / "packed.npz", x=x.numpy())
    save_file({"x": x}, tmp_path / "x.safetensors")
    for name in ["plain.npy", "odd.npy", "packed.npz", "x.safetensors"]:
        torch.testing.assert_close(dump(path, "--inputs", tmp_path / name)["output_0"], model(x).detach())

    np.savez(tmp_path / "misnamed.npz", image=x.numpy())
    np.savez(tmp_path / "wide.npz", x=np.zeros((2, 4), np.float32))
    np.save(tmp_path / "objects.npy", np.array([{}], dtype=object))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "plain.npy").read_bytes()[:-4])
    causes = {
        "misnamed.npz": "inputs are x: float32[batch, 3]",
        "wide.npz": "is float32[2, 4], but the model takes float32[batch, 3]",
        "objects.npy": "pickled Python objects",
        "cut.npy": "truncated",
    }
    for name, cause in causes.items():
        assert cause in refusal("--inputs", tmp_path / name, path)
    assert "batch = 4" in refusal("--size", "batch=4", "--inputs", tmp_path / "plain.npy", path)


def test_made_up_inputs_follow_the_seed(dump, linear_files):
    model, _, path = linear_files
    torch.manual_seed(3)
    expected = model(torch.randn(6, 3)).detach()
    torch.testing.assert_close(dump(path, "--seed", 3, "--size", "batch=6")["output_0"], expected)


def test_pickled_weights_run_on_shapes(run_retrograde, linear_files, tmp_path):
    path = tmp_path / "model.pt2"
    path.write_bytes(linear_files[1].read_bytes())
    rewrite_zip(path, lambda name, data: data.replace(b'"use_pickle": false', b'"use_pickle": true', 1))
    result = run_retrograde("check", path, status=0)
    assert "pickled" in result.stdout + result.stderr
    assert json.loads(run_retrograde("dump", path, status=0).stdout)["variables"]["output_0"]["values"] is None


def test_unusable_files_name_the_cause(refusal, linear_files, tmp_path):
    model, pt2, onnx_path = linear_files
    torch.save(model.state_dict(), tmp_path / "weights.pth")
    torch.jit.save(torch.jit.script(model.linear), tmp_path / "script.pt")
    files = {
        "weights.pth": (None, "pickled checkpoint"),
        "script.pt": (None, "TorchScript"),
        "legacy.pt": (pickle.dumps({}), "torch.export.save"),
        "checkpoint.pt2": ((tmp_path / "weights.pth").read_bytes(), "retrograde record"),
        "cut.pt2": (pt2.read_bytes()[:2000], "truncated"),
        "cut.onnx": (onnx_path.read_bytes()[:100], "truncated"),
        "swapped.onnx": (pt2.read_bytes(), "end in .pt2"),
        "swapped.pt2": (onnx_path.read_bytes(), "end in .onnx"),
        "pointer.onnx": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        "empty.onnx": (b"", "is empty"),
    }
    for name, (data, cause) in files.items():
        if data is not None:
            (tmp_path / name).write_bytes(data)
        assert cause in refusal(tmp_path / name), name


@pytest.mark.parametrize(
    ("entry", "change", "cause"),
    [
        ("weight_0", lambda data: data[:8], "needs 24 bytes"),
        ("model.json", lambda data: data[:-20], "is corrupt"),
        ("model.json", lambda data: data.replace(b'"major": 8', b'"major": 9'), "export schema 9"),
        ("model.json", lambda data: data.replace(b'"name": "weight"', b'"name": "mass"'), "'weight' is missing"),
    ],
)
def test_damaged_pt2(refusal, linear_files, tmp_path, entry, change, cause):
    path = tmp_path / "model.pt2"
    path.write_bytes(linear_files[1].read_bytes())
    rewrite_zip(path, lambda name, data: change(data) if name.endswith(entry) else data)
    assert cause in refusal(path)


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_unsigned_token_ids(dump, refusal, tmp_path, dtype):
    path = export_pt2(
        Wrapped(lambda m, x: x * m.linear.bias.double().pow(0), linear=nn.Linear(1, 1)),
        torch.tensor([1, 2]),
        tmp_path / "model.pt2",
    )
    ids = np.array([7, 50_256 if dtype == "uint16" else 3_000_000_000], dtype)
    np.save(tmp_path / "x.npy", ids)
    save_file({"x": torch.from_numpy(ids)}, tmp_path / "x.safetensors")
    for name in ("x.npy", "x.safetensors"):
        assert dump(path, "--inputs", tmp_path / name)["output_0"].tolist() == ids.tolist()
    np.save(tmp_path / "x.npy", np.uint64([0, 2**63]))
    assert "does not fit" in refusal(path, "--inputs", tmp_path / "x.npy")


def test_unsupported_ops_are_listed_together(refusal, tmp_path):
    model = Wrapped(lambda m, x: torch.special.bessel_j0(torch.special.airy_ai(torch.special.airy_ai(x))))
    message = refusal(export_pt2(model, torch.eye(2), tmp_path / "model.pt2"))
    assert "aten.special_airy_ai.default (nodes special_airy_ai, special_airy_ai_1)" in message
    assert "aten.special_bessel_j0.default (node special_bessel_j0)" in message

    nodes = [
        helper.make_node("Unique", ["x"], ["d"], "first"),
        helper.make_node("Op", ["d"], ["y"], "last", domain="my"),
    ]
    message = refusal(onnx_file(tmp_path / "model.onnx", nodes, {"x": [2, 2]}))
    assert "Unique (node first)" in message
    assert "my.Op (node last)" in message
    assert "opset 10" in refusal(onnx_file(tmp_path / "old.onnx", nodes, {"x": [2, 2]}, opset=10))
