"""Exports models with PyTorch, opens the files, and compares outputs and gradients with PyTorch's own."""

import json
import pickle

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from safetensors.torch import load_file, save_file
from support.archives import rewrite_zip
from support.onnx_files import onnx_file
from torch import nn
from torch.utils._pytree import tree_leaves

pytestmark = pytest.mark.filterwarnings("ignore")


class Wrapped(nn.Module):
    def __init__(self, function, **modules):
        super().__init__()
        self.function = function
        for name, module in modules.items():
            setattr(self, name, module)

    def forward(self, x):
        return self.function(self, x)


def resnet18():
    from torchvision.models import resnet18

    return resnet18(num_classes=10).train(), torch.randn(4, 3, 64, 64)


def encoder():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)
    stack = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    return Wrapped(lambda m, x: m.stack(x), stack=stack), torch.randn(2, 5, 16)


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=50, n_positions=16, n_embd=16, n_layer=2, n_head=2, use_cache=False)
    return Wrapped(lambda m, x: m.gpt(x).logits, gpt=GPT2LMHeadModel(config)).eval(), torch.randint(50, (2, 7))


def image_layers():
    def forward(m, x):
        y = F.avg_pool2d(F.hardswish(m.group(m.depthwise(F.pad(x, (1, 1, 1, 1), "reflect")))), 3, 1, 1)
        y = y * F.hardsigmoid(F.adaptive_avg_pool2d(y, 1))
        up = F.interpolate(y, scale_factor=2, mode="bilinear") + F.interpolate(y, size=(12, 12))
        return F.relu6(m.prelu(m.up(y)) + up).flatten(1), F.pixel_shuffle(F.silu(y), 2).flip(2)[:, :, 1::2].amax(3)

    layers = {"depthwise": nn.Conv2d(4, 4, 3, groups=4), "group": nn.GroupNorm(2, 4), "prelu": nn.PReLU(4)}
    return Wrapped(forward, up=nn.ConvTranspose2d(4, 4, 4, 2, 1), **layers), torch.randn(2, 4, 6, 6)


def built(make):
    torch.manual_seed(0)
    model, x = make()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.02 * torch.randn_like(parameter))
    return model, x


def export_pt2(model, x, path, **options):
    torch.export.save(torch.export.export(model, (x,), **options), path)
    return path


def export_onnx(model, x, path, **options):
    mode = torch.onnx.TrainingMode.PRESERVE
    torch.onnx.export(
        model, (x,), path, dynamo=False, do_constant_folding=False, training=mode, input_names=["x"], **options
    )
    return path


@pytest.fixture
def dump(run_retrograde, tmp_path):
    def run(path, *flags):
        run_retrograde("dump", "--tensors", tmp_path / "out.safetensors", *flags, path, status=0)
        return load_file(tmp_path / "out.safetensors")

    return run


@pytest.fixture
def refusal(run_retrograde):
    return lambda *arguments: run_retrograde("check", *arguments, status=2).stderr


@pytest.fixture
def agrees(dump, tmp_path):
    def check(path, model, x, *flags, loss=None, tolerance=2e-4):
        np.savez(tmp_path / "inputs.npz", x=x.numpy())
        seen = dump(path, "--inputs", tmp_path / "inputs.npz", *flags)
        model.zero_grad()
        outputs = tree_leaves(model(x))
        sum(output.sum() for output in (outputs if loss is None else [outputs[loss]])).backward()
        for index, output in enumerate(outputs):
            torch.testing.assert_close(seen[f"output_{index}"], output.detach(), rtol=tolerance, atol=tolerance)
        gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
        largest = max(gradient.norm() for gradient in gradients.values())
        for name, gradient in gradients.items():
            error = (seen[f"{name}.grad"] - gradient).norm()
            assert error <= tolerance * (gradient.norm() + 0.01 * largest), name

    return check


@pytest.mark.parametrize(
    ("make", "name"),
    [(gpt2, "model.pt2")]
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


@pytest.mark.parametrize("opset", [13, 17, 18])
@pytest.mark.parametrize("make", [encoder, image_layers])
def test_older_opsets(agrees, tmp_path, make, opset):
    model, x = built(make)
    if make is encoder and opset < 14:
        model = Wrapped(
            lambda m, x: m.norm(m.linear(x)).softmax(1)[:, 0], linear=nn.Linear(16, 4), norm=nn.LayerNorm(4)
        )
    agrees(export_onnx(model, x, tmp_path / "model.onnx", opset_version=opset), model, x)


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


@pytest.fixture(scope="module")
def linear_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("linear")
    model, x = built(lambda: (Wrapped(lambda m, x: m.linear(x).tanh(), linear=nn.Linear(3, 2)), torch.randn(2, 3)))
    export_pt2(model, x, folder / "model.pt2")
    export_onnx(model, x, folder / "model.onnx", dynamic_axes={"x": {0: "batch"}})
    return model, folder / "model.pt2", folder / "model.onnx"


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


def test_unsupported_ops_are_listed_together(refusal, tmp_path):
    model = Wrapped(lambda m, x: torch.fft.fft(torch.linalg.inv(torch.linalg.inv(x))).real)
    message = refusal(export_pt2(model, torch.eye(2), tmp_path / "model.pt2"))
    assert "aten.linalg_inv.default (nodes linalg_inv, linalg_inv_1)" in message
    assert "aten.fft_fft.default (node fft_fft)" in message

    nodes = [helper.make_node("Det", ["x"], ["d"], "first"), helper.make_node("Op", ["d"], ["y"], "last", domain="my")]
    message = refusal(onnx_file(tmp_path / "model.onnx", nodes, {"x": [2, 2]}))
    assert "Det (node first)" in message
    assert "my.Op (node last)" in message
    assert "opset 12" in refusal(onnx_file(tmp_path / "old.onnx", nodes, {"x": [2, 2]}, opset=12))


def test_external_weights_stay_inside_the_folder(agrees, refusal, linear_files, tmp_path):
    model, _, original = linear_files
    (tmp_path / "model").mkdir()
    path = tmp_path / "model/model.onnx"
    onnx.save(onnx.load(original), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    agrees(path, model, torch.randn(2, 3))

    inside, outside = tmp_path / "model/weights.bin", tmp_path / "weights.bin"
    inside.rename(outside)
    assert "missing" in refusal(path)
    inside.write_bytes(b"1234")
    assert "truncated" in refusal(path)
    inside.unlink()
    inside.symlink_to(outside)
    assert "outside the model's folder" in refusal(path)
    for location in ["../weights.bin", str(outside)]:
        proto = onnx.load(path, load_external_data=False)
        proto.graph.initializer[0].external_data[0].value = location
        (tmp_path / "model/moved.onnx").write_bytes(proto.SerializeToString())
        assert "outside the model's folder" in refusal(tmp_path / "model/moved.onnx")


def floats(*shape):
    return np.random.default_rng(1).uniform(0.5, 2, shape).astype(np.float32)


IMAGE = (2, 4, 5, 6)
ONNX_NODES = [
    ("Conv", IMAGE, [floats(2, 4, 2, 3)], {"auto_pad": "SAME_UPPER"}),
    ("Conv", IMAGE, [floats(2, 4, 2, 3)], {"pads": [1, 0, 0, 2]}),
    ("ConvTranspose", IMAGE, [floats(4, 2, 3, 3)], {"pads": [1, 0, 0, 2], "strides": [2, 2]}),
    ("MaxPool", IMAGE, [], {"kernel_shape": [2, 3], "pads": [0, 0, 1, 1], "strides": [2, 2]}),
    ("AveragePool", IMAGE, [], {"kernel_shape": [2, 3], "pads": [0, 0, 1, 1]}),
    ("GlobalMaxPool", IMAGE, [], {}),
    ("BatchNormalization", IMAGE, [floats(4)] * 4, {}),
    ("GroupNormalization", IMAGE, [floats(2)] * 2, {"num_groups": 2}),
    (
        "Resize",
        IMAGE,
        [None, None, [2, 4, 7, 9]],
        {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
    ),
    ("Resize", IMAGE, [None, np.float32([1, 1, 2, 2])], {"mode": "cubic"}),
    ("Pad", IMAGE, [[1, 2], None, [2]], {"mode": "edge"}),
    ("DepthToSpace", (1, 8, 2, 3), [], {"blocksize": 2}),
    ("Slice", IMAGE, [[-2, 1], [-100, 9], [2, 3], [-2, 2]], {}),
    ("Gather", IMAGE, [[[0, -1], [2, 1]]], {"axis": 2}),
    ("Gather", (4, 3), [[-1, 1]], {}),
    ("GatherElements", (2, 3), [[[-1, 0], [1, 1]]], {"axis": 1}),
    ("GatherND", IMAGE, [[[0, 1], [1, 3]]], {}),
    ("ScatterND", (4, 3), [[[2], [0]], floats(2, 3)], {"reduction": "add"}),
    ("ScatterElements", (2, 3), [[[2], [0]], floats(2, 1)], {"axis": 1}),
    ("Reshape", IMAGE, [[0, -1, 3]], {}),
    ("Flatten", IMAGE, [], {"axis": -1}),
    ("Unsqueeze", (2, 3), [[-1, 0]], {}),
    ("Expand", (3, 1), [[2, 1, 4]], {}),
    ("Tile", (2, 3), [[2, 2]], {}),
    ("Transpose", IMAGE, [], {}),
    ("Trilu", (4, 4), [1], {"upper": 0}),
    ("CumSum", (2, 3), [1], {"reverse": 1, "exclusive": 1}),
    ("Gemm", (3, 2), [floats(4, 3), floats(4)], {"transA": 1, "transB": 1, "alpha": 0.5, "beta": 2.0}),
    ("Einsum", (2, 3), [floats(3, 4)], {"equation": "ij,jk->ki"}),
    ("Mean", (2, 3), [floats(3), floats(2, 1)], {}),
    ("Clip", (2, 3), [None, np.float32(0.1)], {}),
    *[(name, (3, 4), [], {}) for name in ["Selu", "Celu", "Elu", "Softsign", "Mish", "HardSigmoid", "ReduceMin"]],
    *[(f"Reduce{name}", IMAGE, [[-1, 1]], {"keepdims": 0}) for name in ["Prod", "L1", "L2", "LogSumExp", "SumSquare"]],
]


@pytest.mark.parametrize(("op", "shape", "constants", "attributes"), ONNX_NODES, ids=[row[0] for row in ONNX_NODES])
def test_onnx_node_against_the_reference(dump, tmp_path, op, shape, constants, attributes):
    names = ["" if value is None else f"c{index}" for index, value in enumerate(constants)]
    initializers = [
        numpy_helper.from_array(np.asarray(v), name) for name, v in zip(names, constants, strict=True) if name
    ]
    node = helper.make_node(op, ["x", *names], ["y"], **attributes)
    path = onnx_file(tmp_path / "node.onnx", [node], {"x": shape}, initializers)
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    (expected,) = ReferenceEvaluator(str(path)).run(None, {"x": x})
    np.testing.assert_allclose(dump(path, "--inputs", tmp_path / "x.npy")["output_0"], expected, rtol=1e-4, atol=1e-5)
