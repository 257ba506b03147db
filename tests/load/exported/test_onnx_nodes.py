"""The node tests that come with the `onnx` package: all with RETROGRADE_FULL, and else a slice."""

import collections
import os
import re
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from safetensors.torch import load_file, save_file

CASES = sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir())
IS_FULL = bool(os.environ.get("RETROGRADE_FULL"))
DRAWS_AT_RANDOM = re.compile(r"training_dropout(?!_zero_ratio)|bernoulli")
# What a refusal names: an op, a setting of one, a type, an opset, or an input or output that is no tensor.
NAMED = re.compile(
    r"\w \(nodes? |node .* \(\w+\) is not supported: \w|element type [A-Z]|opset \d|'.*' is not a tensor"
)


def tensor_in(path):
    array = numpy_helper.to_array(onnx.load_tensor(path))
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(array.copy())


def outcome_of(case, run_retrograde, folder):
    model, data = case / "model.onnx", case / "test_data_set_0"
    graph = onnx.load(model).graph
    try:
        inputs = {each.name: tensor_in(data / f"input_{i}.pb") for i, each in enumerate(graph.input)}
        save_file(inputs, folder / "inputs.safetensors")
    except Exception:  # Of a type that PyTorch or the file format lacks, so the model is refused before they are read.
        (folder / "inputs.safetensors").unlink(missing_ok=True)
    out = folder / "outputs.safetensors"
    result = run_retrograde("dump", "--tensors", out, "--inputs", folder / "inputs.safetensors", model)
    if result.returncode == 2:
        return "refused" if NAMED.search(result.stderr) else f"refused without a name: {result.stderr}"
    if result.returncode != 0:
        return f"a valid model is blamed: {result.stderr}"
    seen = load_file(out)
    for index in range(len(graph.output)):
        expected, actual = tensor_in(data / f"output_{index}.pb"), seen.get(f"output_{index}")
        if actual is None or (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            return f"output {index} is {actual if actual is None else (actual.shape, actual.dtype)}"
        rtol = {torch.half: 4e-3, torch.bfloat16: 3e-2}.get(expected.dtype, 1e-3)
        is_close = torch.allclose(actual.double(), expected.double(), rtol=rtol, atol=1e-5, equal_nan=True)
        if not is_close and not DRAWS_AT_RANDOM.search(case.name):
            return f"output {index} is off by {(actual.double() - expected.double()).abs().max()}"
    return "random" if DRAWS_AT_RANDOM.search(case.name) else "right"


def test_each_is_right_or_refused_by_name(run_retrograde, tmp_path):
    cases = CASES if IS_FULL else CASES[::12]
    outcomes = {case.name: outcome_of(case, run_retrograde, tmp_path) for case in cases}
    faults = [f"{name}: {text}" for name, text in outcomes.items() if text not in ("right", "refused", "random")]
    counts = collections.Counter(outcomes.values())
    print({kind: counts[kind] for kind in ("right", "refused", "random")})
    assert not faults, "\n".join(faults)
    assert counts["right"] >= (1000 if IS_FULL else 80)
