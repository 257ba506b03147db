import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support.exported_models import Wrapped, built, export_onnx, export_pt2
from torch import nn
from torch.utils._pytree import tree_leaves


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


@pytest.fixture(scope="module")
def linear_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("linear")
    model, x = built(lambda: (Wrapped(lambda m, x: m.linear(x).tanh(), linear=nn.Linear(3, 2)), torch.randn(2, 3)))
    export_pt2(model, x, folder / "model.pt2")
    export_onnx(model, x, folder / "model.onnx", dynamic_axes={"x": {0: "batch"}})
    return model, folder / "model.pt2", folder / "model.onnx"
