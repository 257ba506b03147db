"""A fix that we call verified must work under real PyTorch."""

import json
import subprocess

import pytest
import torch
from support.paths import CASES
from support.pytorch_runs import run_under_pytorch

PATCHABLE = {
    "saved-tensor-modified",
    "graph-freed",
    "saved-tensor-detached",
    "non-scalar-root",
    "leaf-modified",
    "view-modified",
}
START = "import torch\nimport torch.nn.functional as F\nx = torch.tensor([0.0, 0.5, 1.0], requires_grad=True)\n"


def findings_of(run_retrograde, path, *options):
    report = json.loads(run_retrograde("check", "--json", *options, path, status=1).stdout)
    return [finding for finding in report["findings"] if finding["severity"] != "note"]


def patched(path, patch, folder):
    copy = folder / "patched" / path.name
    copy.parent.mkdir(exist_ok=True)
    copy.write_bytes(path.read_bytes())
    subprocess.run(["patch", "-p1", "--binary", "--fuzz=0", "-s"], input=patch.encode(), cwd=copy.parent, check=True)
    return copy


def added_lines(fix):
    return [line[1:].strip() for line in fix["patch"].splitlines()[2:] if line.startswith("+")]


def test_the_cases_get_patches_that_pytorch_accepts(run_retrograde, tmp_path):
    patchable, fixed = [], []
    for name, case in json.loads((CASES / "semantics/expected.json").read_text()).items():
        if case["finding"] is None:
            continue
        path = CASES / "semantics" / name
        fixes = findings_of(run_retrograde, path)[0]["fixes"]
        assert fixes, name
        before = run_under_pytorch(path.read_text())
        for fix in (fix for fix in fixes if fix["verified"]):
            after = run_under_pytorch(patched(path, fix["patch"], tmp_path).read_text())
            assert after.error is None, (name, fix["summary"])
            assert after.backward_calls >= before.backward_calls, (name, fix["summary"])
            gradients = [v.grad for v in after.variables.values() if torch.is_tensor(v) and v.is_leaf]
            assert all(gradient is None or gradient.isfinite().all() for gradient in gradients), name
        if case["finding"]["kind"] in PATCHABLE:
            patchable.append(name)
            fixed += [name] if fixes[0]["verified"] else []
    assert len(fixed) >= 0.9 * len(patchable) > 0, set(patchable) - set(fixed)


FIRST_FIXES = {
    "precedence": ("y = x.exp()\ny -= x - 1\ny.sum().backward()", ["y = y - (x - 1)"]),
    "inplace keyword": ("y = x.exp()\nz = F.relu(y, inplace=True) + 1\nz.sum().backward()", ["z = F.relu(y) + 1"]),
    "chained writes": ("y = x.exp()\ny.mul_(2).add_(1)\ny.sum().backward()", ["y = y.mul(2).add_(1)"]),
    "alias feeds the loss": ("y = x.exp()\nv = y[:2]\nv *= 2\ny.sum().backward()", ["y = x.exp().clone()"]),
    "global in a helper": (
        "y = x.exp()\ndef bump():\n    y.add_(1)\nbump()\ny.sum().backward()",
        ["y = x.exp().clone()"],
    ),
    "one-line block": ("y = x.exp()\nif True: y[0] = 1\ny.sum().backward()", ["if True: y = y.clone(); y[0] = 1"]),
    "two losses": ("y = x.exp()\ny.sum().backward()\ny.mean().backward()", ["y.sum().backward(retain_graph=True)"]),
    "positional flag": (
        "y = x.exp().sum()\ny.backward(None, False)\ny.backward()",
        ["y.backward(None, True)"],
    ),
    "truncated steps": (
        "h = torch.zeros(3)\nfor batch in range(2):\n    for t in range(2):\n        h = (h * x + 1).tanh()\n"
        "    h.sum().backward()",
        ["h = h.detach()"],
    ),
    "two states through a cell": (
        "def cell(a, b):\n    return (a * x).tanh(), (b * x).exp()\nh, c = torch.ones(3), torch.ones(3)\n"
        "for step in range(2):\n    h, c = cell(h, c)\n    (h + c).sum().backward()",
        ["c = c.detach()", "h = h.detach()"],
    ),
    "retained across updates": (
        "h = torch.ones(3)\nfor step in range(3):\n    h = (h * x).tanh()\n    h.sum().backward(retain_graph=True)\n"
        "    with torch.no_grad():\n        x -= x.grad",
        ["h.sum().backward()", "h = h.detach()"],
    ),
    "running total": (
        "total = 0\nfor step in range(3):\n    total = total + x.exp().sum()\n    total.backward()",
        ["total = total.detach()"],
    ),
    "list of old terms": (
        "terms = []\nfor step in range(3):\n    terms.append(x.exp().sum())\n    torch.stack(terms).sum().backward()",
        ["terms.clear()"],
    ),
    "non-scalar grad": ("torch.autograd.grad(x * x, x)", ["torch.autograd.grad((x * x).sum(), x)"]),
    "update": ("x.sum().backward()\nx.sub_(x.grad)", ["with torch.no_grad():", "x.sub_(x.grad)"]),
    "update through data": ("y = x.sin()\nx.data.clamp_(max=0.1)\ny.sum().backward()", ["y = x.clone().sin()"]),
    "stale views": (
        "both = x[:2] * 1\na, b = both.unbind()\nboth.mul_(2)\n(a + b).backward()",
        ["a, b = both[0], both[1]"],
    ),
    "copied losses": (
        "torch.tensor([x.sum(), x.mean()]).sum().backward()",
        ["torch.stack([x.sum(), x.mean()]).sum().backward()"],
    ),
    "rebound parameters": (
        "b = torch.ones(1, requires_grad=True)\nfor step in range(3):\n    (x + b).exp().sum().backward()\n"
        "    with torch.no_grad():\n        x = x - 0.1 * x.grad\n        b = b - 0.1 * b.grad",
        ["x -= 0.1 * x.grad", "x.grad = None", "b -= 0.1 * b.grad", "b.grad = None"],
    ),
    "total that starts as a leaf": (
        "total = torch.tensor(0.0, requires_grad=True)\nfor term in x.exp():\n    total += term\ntotal.backward()",
        ["total = total + term"],
    ),
    "leaf that is normalised": ("x /= x.norm()\nx.sum().backward()", ["with torch.no_grad():", "x /= x.norm()"]),
    "rows in a loop": (
        "y = x.expand(2, 3) * 1\nfor row in y:\n    row += 1\ny.sum().backward()",
        ["for row in [y[index] for index in range(len(y))]:"],
    ),
    "second derivative": (
        "(g,) = torch.autograd.grad(x.exp().sum(), x)\ng.sum().backward()",
        ["(g,) = torch.autograd.grad(x.exp().sum(), x, create_graph=True)"],
    ),
    "write to an expanded gradient": (
        "x.register_hook(lambda g: g.mul_(2))\nx.sum().backward()",
        ["x.register_hook(lambda g: g.mul(2))"],
    ),
    "grad through a reentrant checkpoint": (
        "from torch.utils.checkpoint import checkpoint\ny = checkpoint(torch.sin, x, use_reentrant=True)\n"
        "torch.autograd.grad(y.sum(), x)",
        ["y = checkpoint(torch.sin, x, use_reentrant=False)"],
    ),
    "log of zero": ("x.log().sum().backward()", ["x.clamp(min=1e-12).log().sum().backward()"]),
    "leak": (
        "kept = []\nfor step in range(20):\n    loss = x.exp().sum()\n    loss.backward()\n    kept.append(loss)",
        ["kept.append(loss.detach())"],
    ),
}


@pytest.mark.parametrize("name", FIRST_FIXES)
def test_the_first_fix_is_the_one_to_take(name, run_retrograde, tmp_path):
    code, expected = FIRST_FIXES[name]
    path = tmp_path / "model.py"
    path.write_text(START + code + "\n")
    fix = findings_of(run_retrograde, path)[0]["fixes"][0]
    assert fix["verified"]
    assert added_lines(fix) == expected
    assert run_under_pytorch(patched(path, fix["patch"], tmp_path).read_text()).error is None


def test_retaining_a_carried_graph_is_said_to_hide_the_error(run_retrograde):
    first, second = findings_of(run_retrograde, CASES / "semantics/freed/hidden_state_carried_over.py")[0]["fixes"]
    assert "detach()" in first["patch"] and "hides" not in first["caveat"]
    assert "retain_graph=True" in second["patch"]
    assert "only hides the error" in second["caveat"] and "gradients differ" in second["caveat"]


def test_a_fix_that_leads_to_another_error_is_not_verified(run_retrograde):
    fixes = findings_of(run_retrograde, CASES / "semantics/core/two_errors_race.py")[0]["fixes"]
    assert fixes and not any(fix["verified"] for fix in fixes)
    assert any("backward-raised" in fix["caveat"] for fix in fixes)


def test_a_fix_that_runs_on_for_ever_is_not_verified(run_retrograde, tmp_path):
    path = tmp_path / "model.py"
    path.write_text(START + "(x * 2).backward()\nwhile True: pass\n")
    fixes = findings_of(run_retrograde, path, "--max-steps", "10000")[0]["fixes"]
    assert not any(fix["verified"] for fix in fixes)
    assert "too long" in fixes[0]["caveat"]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("    ", "\t").rstrip(),
        lambda text: "```python\n" + text + "```\n",
        lambda text: "".join(f">>> {line}\n" for line in text.splitlines()),
    ],
    ids=["BOM and CRLF", "tabs, no final newline", "fence", "prompts"],
)
def test_a_patch_keeps_the_style_of_the_file(saved, run_retrograde, tmp_path):
    path = tmp_path / "my model.py"
    path.write_bytes(
        saved(START + "for step in range(2):\n    x.sum().backward()\n    x -= x.grad  # größe\n").encode()
    )
    fix = findings_of(run_retrograde, path)[0]["fixes"][0]
    result = patched(path, fix["patch"], tmp_path)
    run_retrograde("check", result, status=0)
    before, after = path.read_bytes(), result.read_bytes()
    assert after.count(b"\n") == before.count(b"\n") + 1
    assert (after.count(b"\r\n") == after.count(b"\n")) == (b"\r" in before)
    assert (b"    " in after) == (b"    " in before)


def test_a_fix_that_needs_a_backward_that_never_ran_is_not_replayed(run_retrograde, recording_of, tmp_path):
    path = tmp_path / "model.py"
    path.write_text(
        START + "class Twice(torch.autograd.Function):\n    forward = staticmethod(lambda ctx, x: x * 2)\n"
        "    backward = staticmethod(lambda ctx, g: g * 2)\ny = Twice.apply(x).exp()\ny += 1\ny.sum().backward()\n"
    )
    assert findings_of(run_retrograde, path)[0]["fixes"][0]["verified"]
    fixes = findings_of(run_retrograde, recording_of(path, status=1))[0]["fixes"]
    assert fixes and not any(fix["verified"] or fix["tried"] for fix in fixes)
    assert "never ran" in fixes[0]["caveat"]
