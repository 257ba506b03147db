"""The engine against real PyTorch on seeded random programs: 2,000 with RETROGRADE_FULL, else a slice."""

import json
import os
from collections import Counter

import program_generator as generator
import pytest
from support import oracle

COUNT = 2000 if os.environ.get("RETROGRADE_FULL") else 250


def compare(run_retrograde, path, source):
    path.write_text(source)
    expected = oracle.run(source)
    checked = run_retrograde("check", "--json", path)
    if checked.returncode not in (0, 1):
        return expected, [f"exit {checked.returncode}: {checked.stderr}"]
    dump = json.loads(run_retrograde("dump", path, status=0).stdout)
    return expected, list(oracle.differences(expected, json.loads(checked.stdout), dump))


def test_random_programs_run_as_under_pytorch(run_retrograde, tmp_path, capsys):
    mix, faults = Counter(), []
    for seed in range(COUNT):
        source = generator.generate(seed)
        expected, found = compare(run_retrograde, tmp_path / f"seed_{seed}.py", source)
        mix[expected.kind or "clean"] += 1
        mix["with CopySlices"] += "CopySlices" in expected.backward_order
        if found:
            faults.append(f"seed {seed}: {found[0]}\n{source.removeprefix(generator.PRELUDE)}")
    with capsys.disabled():
        print(f"\n{COUNT} programs:", ", ".join(f"{count} {kind}" for kind, count in mix.most_common()))

    assert not faults, f"{len(faults)} programs differ. The shortest:\n" + "\n".join(sorted(faults, key=len)[:5])
    assert mix["clean"] >= COUNT / 4
    assert mix["with CopySlices"] >= COUNT / 10
    assert all(mix[kind] for kind in ("saved-tensor-modified", "graph-freed", "saved-tensor-detached", "view-modified"))


@pytest.mark.parametrize(
    "op", ["view * other", "other / view", "view @ other.t()", "torch.addcmul(other, view, other)"]
)
def test_nothing_is_saved_for_the_gradient_of_a_view_made_in_no_grad(op, run_retrograde, tmp_path):
    source = (
        "import torch\nx = torch.ones(2, 3, requires_grad=True)\nwith torch.no_grad(): view = x[1:]\n"
        f"other = x[:1] * 2\ny = {op}\nother.add_(1)\ny.sum().backward()\n"
    )
    assert compare(run_retrograde, tmp_path / "view.py", source)[1] == []


def test_a_difference_is_noticed(run_retrograde, tmp_path):
    source = "import torch\nx = torch.ones(2, requires_grad=True)\ny = x.exp()\ny.sum().backward()\n"
    path = tmp_path / "other.py"
    path.write_text(source.replace("x.exp()", "x.sigmoid().add_(1)"))
    report, dump = (json.loads(run_retrograde(*command, path).stdout) for command in (("check", "--json"), ("dump",)))
    found = " ".join(oracle.differences(oracle.run(source), report, dump))
    assert all(part in found for part in ("error is", "backward order", "y.version", "y.values", "x.grad"))
