"""Each error that autograd raises gets its kind and its line, and the replay agrees with PyTorch about it."""

import json

import pytest

PRELUDE = """import copy, numpy, torch
import torch.nn.functional as F
from multiprocessing.reduction import ForkingPickler
from torch.autograd import grad
from torch.utils.checkpoint import checkpoint
def function(forward, backward=None):
    methods = {"forward": forward, "backward": backward} if backward else {"forward": forward}
    return type("Custom", (torch.autograd.Function,), {k: staticmethod(v) for k, v in methods.items()}).apply
def double(ctx, a): return a * 2
x = torch.ones(2, requires_grad=True)
y = x.exp()
"""
X, Y = 10, 11
# The lines of a case count from here.
A, B, C = 12, 13, 14

CASES = {
    "non-leaf-use": [
        ("copy.deepcopy(y)", Y),
        ("torch.optim.SGD([x, y], 0.1)", Y),
        ("y.numpy()", (Y, A)),
        ("numpy.asarray(y)", (Y, A)),
        ("y.requires_grad_(False)", (Y, A)),
        ("y.requires_grad = True", (Y, A)),
        ("import torch.multiprocessing; ForkingPickler.dumps(y)", Y),
        ("y.register_post_accumulate_grad_hook(print)", Y),
        ("y.sum().backward()\ny.grad.sign()", Y),
        ("y.sum().backward()\nslope = y.grad\ntorch.sign(slope)", Y),
    ],
    "dtype-mismatch": [
        ("loss = F.huber_loss(y, torch.ones(2).double())\nloss.backward()", A),
        ("z = y * 1j\nz.sum().backward()", (A, B)),
        ("z = y * 1j\nz.backward(torch.ones(2))", (A, B)),
        ("torch.ones(2, dtype=torch.long).requires_grad_()", A),
        ("torch.nn.Parameter(torch.ones(2, dtype=torch.long))", A),
        ("torch.tensor([1], requires_grad=True)", A),
        ("x.data = torch.ones(2, dtype=torch.long)", A),
        ("x.grad = torch.ones(2).double()", A),
        ("def back(ctx, g): return g @ torch.eye(2).double()\nfunction(double, back)(x).sum().backward()", A),
    ],
    "seed-shape-mismatch": [
        ("x.grad = torch.ones(3)", A),
        ("torch.autograd.backward([y, y], [y])", A),
        ("grad(y, x, torch.ones(3, 3), is_grads_batched=True)", A),
    ],
    "no-grad-path": [
        ("c = torch.ones(2)\nc.register_hook(print)", (A, B)),
        ("c = torch.ones(2)\ny.sum().backward(inputs=[c])", A),
        ("c = torch.ones(2)\ngrad(y.sum(), [x, c])", A),
    ],
    "unused-input": [("c = torch.ones(2, requires_grad=True)\ngrad(y.sum(), [x, c])", (A, B))],
    "leaf-modified": [("x.resize_(3)", A), ("y.resize_(3)", A), ("x.set_(y.detach())", A), ("x.erfinv_()", A)],
    "view-modified": [
        ("y[:1].detach_()", A),
        ("first, _ = (y * 1j).unbind()\nfirst += 1", B),
        ("z = y * 1j\nfirst, _ = z.unbind()\nz += 1\nfirst * 2", C),
    ],
    "overlapping-write": [("z = (y * 1j).expand(2, 2)\nz.add_(1)", B)],
    "inference-tensor": [("with torch.inference_mode(): z = y * 1j\nz * x", A)],
    "saved-tensor-modified": [
        ("torch.view_as_complex(y).mul_(2)\ny.sum().backward()", A),
        ("y.detach().view(torch.int32).add_(1)\ny.sum().backward()", A),
        ("z = (y * 1j).exp()\nz.real.add_(1)\nz.abs().sum().backward()", B),
        ("z = y.sin()\nwith torch.no_grad(): y.set_(torch.ones(2))\nz.sum().backward()", B),
        ("node = y.grad_fn\ny += 1\nnode._saved_result", B),
    ],
    "graph-freed": [("other = x.exp()\nother.sum().backward()\ny.sum().backward()\nother.grad_fn._saved_result", B)],
    "invalid-gradient": [
        ("def back(ctx, g): return 3\nfunction(double, back)(x).sum().backward()", A),
        ("def back(ctx, g): return g.to('meta')\nfunction(double, back)(x).sum().backward()", A),
        ("y.register_hook(lambda g: g[:1])\ny.sum().backward()", (A, B)),
        ("y.register_hook(lambda g: 3)\ny.sum().backward()", (A, B)),
    ],
    "not-differentiable": [
        ("z = torch.special.zeta(y, 2)\nz.sum().backward()", A),
        ("z = torch.igamma(y, y)\nz.sum().backward()", A),
        ("z = function(double)(y)\nz.sum().backward()", A),
        ("torch.add(x, x, out=torch.ones(2))", A),
        ("F.binary_cross_entropy(y.sigmoid(), torch.ones(2), weight=x)", A),
        ("z = F.hardsigmoid(y)\n(g,) = grad(z.square().sum(), x, create_graph=True)\ng.sum().backward()", A),
        (
            "z = torch.cdist(y[None], torch.zeros(1, 2), p=3)\n(g,) = grad(z.sum(), x, create_graph=True)\n"
            "g.sum().backward()",
            A,
        ),
        (
            "z = F.embedding_bag(torch.tensor([[0, 1]]), y[:, None])\n"
            "(g,) = grad(z.square().sum(), x, create_graph=True)\ng.sum().backward()",
            A,
        ),
        (
            "z = function(double, torch.autograd.function.once_differentiable(double))(y)\n"
            "(g,) = grad(z.square().sum(), x, create_graph=True)\ng.sum().backward()",
            A,
        ),
    ],
    "checkpoint-mismatch": [
        ("z = checkpoint(torch.sin, y, use_reentrant=True)\ngrad(z.sum(), x)", A),
        ("z = checkpoint(lambda a: a.detach() * 2, y, use_reentrant=True)\nz.sum().backward()", A),
    ],
}


@pytest.fixture
def report_on(run_retrograde, recording_of, tmp_path):
    def check(code, status):
        script = tmp_path / "case.py"
        script.write_text(PRELUDE + code + "\n")
        return json.loads(run_retrograde("check", "--json", recording_of(script, status=status)).stdout)

    return check


@pytest.mark.parametrize(
    ("kind", "code", "lines"),
    [pytest.param(kind, code, lines, id=code) for kind, cases in CASES.items() for code, lines in cases],
)
def test_an_error_of_autograd_gets_its_cause(kind, code, lines, report_on):
    report = report_on(code, status=1)
    finding = report["findings"][0]
    assert (finding["severity"], finding["kind"]) == ("error", kind), finding["message"]
    assert finding["caused_at"]["line"] in (lines if isinstance(lines, tuple) else [lines]), finding["message"]
    assert report["replay"]["agrees"], report["replay"]


SPOIL = "def spoil(): y.add_(1); y.sum().backward()\n"
IN_THREAD = "import threading\nworker = threading.Thread(target={}); worker.start(); worker.join()\n"
ENDINGS = {
    "a thread dies": (SPOIL + IN_THREAD.format("spoil") + "(x * 2).sum().backward()", 0, ["saved-tensor-modified"]),
    "a thread dies of Python's error": (IN_THREAD.format("lambda: {}[3]"), 0, ["forward-raised"]),
    "two threads die": (SPOIL + IN_THREAD.format("spoil") + "x.add_(1)", 1, ["saved-tensor-modified", "leaf-modified"]),
    "logged, and a status returned": (
        "import logging, sys\ntry: y.numpy()\nexcept Exception: logging.exception('failed')\nsys.exit(3)",
        3,
        ["non-leaf-use"],
    ),
    "wrapped in another error": (
        SPOIL + "try: spoil()\nexcept RuntimeError as error: raise ValueError('failed') from error",
        1,
        ["saved-tensor-modified"],
    ),
    "the fallback fails": (SPOIL + "try: y.view(7)\nexcept RuntimeError: spoil()", 1, ["saved-tensor-modified"]),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_each_error_that_ends_a_thread_is_reported(name, report_on):
    code, status, kinds = ENDINGS[name]
    findings = report_on(code, status)["findings"]
    assert [finding["kind"] for finding in findings if finding["severity"] == "error"] == kinds


CORRECT = {
    "complex views": "z = torch.view_as_complex(y * 1) * 1j\ntorch.view_as_real(z).sum().backward()",
    "write through a complex view": "h = y * 1\ntorch.view_as_complex(h).mul_(2)\nh.sum().backward()",
    "write under a complex view": "h = y * 1\nz = torch.view_as_complex(h)\nh.mul_(2)\nz.abs().backward()",
    "parts of a complex tensor": "z = y * 1j\nz.real.mul_(2)\n(z.conj().imag + z.real).sum().backward()",
    "root given as an edge": (
        "h = y + 1\nedge = torch.autograd.graph.get_gradient_edge(h)\nh.mul_(3)\ngrad([edge], x, [torch.ones(2)])"
    ),
    "caught error of a kernel": "try: y.detach().long().div_(2)\nexcept RuntimeError: pass\ny.sum().backward()",
    "gradcheck": "torch.autograd.gradcheck(lambda a: a.sin() * a, x.double().detach().requires_grad_())",
    "gradgradcheck": "torch.autograd.gradgradcheck(lambda a: a.sin() * a, x.double().detach().requires_grad_())",
    "module hooks": (
        "model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Tanh())\n"
        "for layer in model:\n"
        "    layer.register_full_backward_hook(lambda *_: None)\n"
        "    layer.register_full_backward_pre_hook(lambda _, g: (g[0] * 2,))\n"
        "for batch in (y, torch.ones(2)): model(batch).sum().backward()"
    ),
    "rrelu fills its noise": "(F.rrelu(y - 3, training=True) + F.rrelu_(y - 3, training=True)).sum().backward()",
    "second derivative of an opaque op": (
        "out, _ = torch.nn.LSTM(2, 3)(y.expand(4, 1, 2))\n"
        "(g,) = grad(out.sum(), x, create_graph=True)\ng.sum().backward()"
    ),
    "one node for a list": "sum(each.sum() for each in torch._foreach_exp([x, y])).backward()",
    "reentrant calls 600 deep": (
        "import sys; sys.setrecursionlimit(20000)\nleft = list(range(600))\n"
        "def back(ctx, g):\n"
        "    if left.pop():\n"
        "        with torch.enable_grad(): nest(torch.ones(2, requires_grad=True)).sum().backward()\n"
        "    return g * 2\n"
        "nest = function(double, back)\nnest(x).sum().backward()"
    ),
    "sparse embedding": (
        "table = torch.nn.Embedding(4, 2, sparse=True)\noptimizer = torch.optim.SparseAdam(table.parameters())\n"
        "for _ in range(2):\n"
        "    optimizer.zero_grad(); table(torch.tensor([1, 2])).sum().backward(); optimizer.step()"
    ),
    "no backward": "print(y)",
}


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_program_is_followed_in_full(name, report_on):
    report = report_on(CORRECT[name], status=0)
    assert [finding["message"] for finding in report["findings"] if finding["severity"] != "note"] == []
    assert report["replay"]["agrees"], report["replay"]
    assert report["coverage"]["complete"], report["coverage"]


def test_a_recording_without_any_op_is_refused(run_retrograde, recording_of, tmp_path):
    script = tmp_path / "idle.py"
    script.write_text("import torch\nprint(torch.__version__)\n")
    assert "no op was recorded" in run_retrograde("check", recording_of(script, status=0), status=2).stderr
