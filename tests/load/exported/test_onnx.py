"""What only ONNX files have: opsets, control flow, functions, external weights and their own ops."""

import math

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from support.exported_models import (
    Wrapped,
    built,
    encoder,
    export_onnx,
    image_layers,
)
from support.onnx_files import onnx_file
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")


class Repeated(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        for _ in range(x.size(0)):
            x = self.linear(x).tanh() if x.sum() > 0 else 0.5 - self.linear(x)
        return x


@pytest.mark.parametrize("opset", [11, 12, 13, 17, 18])
@pytest.mark.parametrize("make", [encoder, image_layers])
def test_older_opsets(agrees, tmp_path, make, opset):
    model, x = built(make)
    if make is encoder and opset < 14:
        model = Wrapped(
            lambda m, x: m.norm(m.linear(x)).softmax(1)[:, 0], linear=nn.Linear(16, 4), norm=nn.LayerNorm(4)
        )
    agrees(export_onnx(model, x, tmp_path / "model.onnx", opset_version=opset), model, x)


def test_onnx_control_flow(agrees, tmp_path):
    model, x = built(lambda: (Repeated(), torch.randn(5, 4)))
    path = export_onnx(torch.jit.script(model), x, tmp_path / "model.onnx", dynamic_axes={"x": [0]})
    assert "Loop" in [node.op_type for node in onnx.load(path).graph.node]
    agrees(path, model, x)


def test_onnx_local_functions(dump, refusal, tmp_path):
    def saved(body):
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid("own", 1)]
        usual = [helper.make_attribute("slope", 0.5)]
        function = helper.make_function("own", "Leak", ["a"], ["b"], [body], opsets, attribute_protos=usual)
        calls = [
            helper.make_node("Leak", ["x"], ["h"], domain="own"),
            helper.make_node("Leak", ["h"], ["y"], domain="own", slope=3.0),
        ]
        model = onnx.load(onnx_file(tmp_path / "model.onnx", calls, {"x": [2]}))
        model.functions.append(function)
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    leak = helper.make_node("LeakyRelu", ["a"], ["b"])
    leak.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    np.save(tmp_path / "x.npy", np.float32([-2, 1]))
    seen = dump(saved(leak), "--inputs", tmp_path / "x.npy")
    assert (seen["output_0"].tolist(), seen["x.grad"].tolist()) == ([-3, 1], [1.5, 1])
    assert "--max-nesting" in refusal(saved(helper.make_node("Leak", ["a"], ["b"], domain="own")))


def test_an_endless_onnx_loop_meets_the_limit(refusal, tmp_path):
    count, condition = (helper.make_empty_tensor_value_info(name) for name in ("count", "condition"))
    loop = helper.make_node("Loop", ["", ""], [], body=helper.make_graph([], "body", [count, condition], [condition]))
    path = onnx_file(tmp_path / "model.onnx", [loop, helper.make_node("Relu", ["x"], ["y"])], {"x": [1]})
    assert "--max-steps" in refusal("--max-steps", 1000, path)


def test_a_model_with_no_floating_output_runs_forward_only(run_retrograde, tmp_path):
    path = onnx_file(tmp_path / "model.onnx", [helper.make_node("ArgMax", ["x"], ["y"])], {"x": [3]})
    result = run_retrograde("check", path, status=0)
    assert "only the forward ran" in result.stdout + result.stderr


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
    ("Pad", (3,), [[4, 5]], {"mode": "reflect"}),
    ("Pad", (3, 4), [[1, 2, 2, 1]], {"mode": "reflect"}),
    ("Resize", (4,), [None, np.float32([0.5])], {}),
    ("MaxPool", (1, 1, 4), [], {"kernel_shape": [2], "pads": [0, 1], "strides": [2], "ceil_mode": 1}),
    ("AveragePool", (1, 1, 4), [], {"kernel_shape": [2], "pads": [0, 1], "strides": [2], "ceil_mode": 1}),
    ("AveragePool", IMAGE, [], {"kernel_shape": [3, 3], "pads": [2, 2, 2, 2]}),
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


@pytest.mark.parametrize(
    ("op", "x", "constants", "attributes", "expected"),
    [
        ("CumSum", [1, 1e9, math.inf, 2], [0], {"exclusive": 1}, [0, 1, 1e9, math.inf]),
        ("ReduceL1", [-1, 2], [], {"noop_with_empty_axes": 1}, [1, 2]),
        ("ReduceSumSquare", [-1, 2], [], {"noop_with_empty_axes": 1}, [1, 4]),
    ],
)
def test_onnx_node_on_telling_values(dump, tmp_path, op, x, constants, attributes, expected):
    initializers = [numpy_helper.from_array(np.asarray(value), f"c{i}") for i, value in enumerate(constants)]
    node = helper.make_node(op, ["x", *(each.name for each in initializers)], ["y"], **attributes)
    path = onnx_file(tmp_path / "node.onnx", [node], {"x": [len(x)]}, initializers)
    np.save(tmp_path / "x.npy", np.float32(x))
    assert dump(path, "--inputs", tmp_path / "x.npy")["output_0"].tolist() == expected
