"""Short scripts as people write them. The run is PyTorch's, and the finding blames the line marked `# cause`."""

import json

import pytest
from support import oracle

START = """import torch
import torch.nn.functional as F
from torch.autograd import Function, grad
from torch.autograd.function import once_differentiable
x = torch.randn(3, 2, requires_grad=True)
"""


def scale(returned, decorator="", saved="x"):
    return f"""
class Scale(Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward({saved})
        return x * factor
    @staticmethod
    {decorator}
    def backward(ctx, g):
        return {returned}
"""


def differentiated_twice(call):
    return f"y = {call}  # cause\n(g,) = grad(y.square().sum(), x, create_graph=True)\ng.sum().backward()"


SCALED = "Scale.apply(x, 2).sum().backward()"
WITH_DEFAULTS = """
class Affine(Function):
    @staticmethod
    def forward(x, factor=2.0, shift=None):
        return x * factor if shift is None else x * factor + shift
    @staticmethod
    def setup_context(ctx, inputs, output):
        _, ctx.factor, _ = inputs
    @staticmethod
    def backward(ctx, g):
        return g * ctx.factor, None, g if ctx.needs_input_grad[2] else None
(Affine.apply(x) + Affine.apply(x, shift=x)).sum().backward()
"""

# The script, the kind of its error, and words of what the user is told.
CASES = {
    "expanded_filled_from_a_tensor": (
        "row = torch.arange(4.0)\nrow.fill_(row[1])\nrow.expand(2, 4).fill_(x.sum())  # cause",
        "overlapping-write",
        "row",
    ),
    "defaults and keywords of apply": (WITH_DEFAULTS, None, ""),
    "number for a tensor": (scale("1.0, None  # cause") + SCALED, "invalid-gradient", "'float'"),
    "zero for None": (scale("g, 0  # cause") + SCALED, "invalid-gradient", "'int'"),
    "list for a tuple": (scale("[g, None]  # cause") + SCALED, "invalid-gradient", "return a tuple"),
    "saved number": (scale("g, None", saved="x, factor") + SCALED + "  # cause", "forward-raised", "attributes of ctx"),
    "once differentiable": (
        scale("g * 2, g * 3", "@once_differentiable") + differentiated_twice("Scale.apply(x, x * 1)"),
        "not-differentiable",
        "Drop `@once_differentiable`",
    ),
    "cdist twice": (differentiated_twice("torch.cdist(x, x.flip(0) + 1)"), "not-differentiable", "only once"),
    "cdist of each norm": (
        "d = torch.stack([torch.cdist(x.expand(2, 3, 2), x + 1, p) for p in (0, 0.5, 1, 2, 3)])\nd.sum().backward()",
        None,
        "",
    ),
    "cdist of many rows": ("d = torch.cdist(x, torch.randn(2, 30, 2) + 3)\nd.mean().backward()", None, ""),
    "number modulo tensor": ("y = 5 % x  # cause\ny.sum().backward()", "not-differentiable", "`remainder`"),
    "edges of floor division": ("assert len((x // 2).grad_fn.next_functions) == 1", None, ""),
    "grad of a result": (
        "w = x * 0.1  # cause\nw.sum().backward()\nw.data -= 0.1 * w.grad",
        "non-leaf-use",
        "only for leaves",
    ),
    "decorated": (
        "@torch.no_grad()\ndef predict():\n    return x * 2  # cause\npredict().sum().backward()",
        "no-grad-path",
        "drop the `@torch.no_grad()`",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_run_and_its_finding(name, run_retrograde, tmp_path):
    code, kind, words = CASES[name]
    source = START + code + "\n"
    path = tmp_path / "model.py"
    path.write_text(source)
    expected = oracle.run(source)
    assert (expected.kind is None) == (kind is None), expected.message
    expected.kind = kind

    status = 1 if kind else 0
    report = json.loads(run_retrograde("check", "--json", path, status=status).stdout)
    dump = json.loads(run_retrograde("dump", path, status=0).stdout)
    assert list(oracle.differences(expected, report, dump)) == []
    marked = [number for number, line in enumerate(source.splitlines(), 1) if line.endswith("# cause")]
    assert [finding["caused_at"]["line"] for finding in report["findings"]] == marked
    assert words in " ".join(run_retrograde("check", path, status=status).stdout.split())
