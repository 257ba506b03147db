"""Iterations get the numbers of the loop's own counter, whether or not their ops are recorded."""

import json
import zipfile

import pytest
from support.archives import events_of, manifest_of
from support.report_parts import problems, verdict
from support.slices import every

SET_UP = """
from torch import nn
torch.manual_seed(0)
model = nn.Linear(3, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
def loss_of(step):
    return model(torch.full((2, 3), step + 1000.0) / 1000).square().mean()
def train(step):
    optimizer.zero_grad()
    loss_of(step).backward()
    optimizer.step()
def evaluate():
    with torch.no_grad():
        for _ in range(3):
            model(torch.ones(2, 3))
"""
# Each gives its iterations 0 to 5 to loss_of.
LOOPS = {
    "a function": "for step in range(6): train(step)",
    "a comprehension": "[train(step) for step in range(6)]",
    "while": "step = 0\nwhile step < 6:\n    train(step)\n    step += 1",
    "a warm-up before": "model(torch.ones(3)).backward()\nfor step in range(6): train(step)",
    "epochs": "for epoch in range(2):\n    evaluate()\n    for i in range(3): train(3 * epoch + i)\n    evaluate()",
    "two loops": "for step in range(3): train(step)\nevaluate()\nfor step in range(3, 6): train(step)",
    "two backward calls": "for step in range(6):\n    train(step)\n    train(step)",
    "an inner loop": "for step in range(6):\n    total = 0\n    for _ in range(3): total = total + loss_of(step)\n"
    "    total.backward()",
    "an attack": "for step in range(6):\n    for _ in range(2): torch.autograd.grad(loss_of(step), model.weight)\n"
    "    loss_of(step).backward()",
    "a closure": "lbfgs = torch.optim.LBFGS(model.parameters(), max_iter=2)\nfor step in range(6):\n"
    "    lbfgs.step(lambda: (loss := loss_of(step), loss.backward())[0])",
    "one loop for both phases": "for epoch in range(2):\n    for training in (True, False):\n        for i in range(3):\n"
    "            with torch.set_grad_enabled(training): loss = loss_of(3 * epoch + i) if training else model(torch.ones(3))\n"
    "            if training: loss.backward()",
    "mapping after backward": "for step in range(6):\n    train(step)\n    list(map(lambda p: p.data.abs().sum(), "
    "model.parameters()))",
}
SKIPPING = {
    "a guard": "for step in range(6):\n    loss = loss_of(step)\n    if step in (0, 3): continue\n    loss.backward()",
    "no backward": "for step in range(6):\n    loss_of(step)\n    optimizer.step()",
}


def numbers_by_counter(recording):
    found = set()
    number = None
    for event in events_of(recording):
        if event["e"] == "iteration":
            number = event.get("number")
        elif event.get("op") == "full":
            found.add((int(event["args"][1]) - 1000, number))
    return sorted(found)


def ledger_numbers(recording):
    with zipfile.ZipFile(recording) as archive:
        rows = map(json.loads, archive.read("ledger.jsonl").splitlines())
    return [row["iteration"] for row in rows if row["e"] == "row" and row.get("iteration") is not None]


@pytest.mark.parametrize("loop", every(2, [*LOOPS, *SKIPPING]))
def test_an_iteration_has_the_number_of_its_pass(loop, record_text):
    recording = record_text(SET_UP + {**LOOPS, **SKIPPING}[loop])
    assert numbers_by_counter(recording) == [(step, step) for step in range(6)]
    assert manifest_of(recording)["problems"] == []


@pytest.mark.parametrize("loop", every(5, LOOPS))
def test_a_limit_changes_no_number(loop, record_text):
    recording = record_text(SET_UP + LOOPS[loop], "--iterations", "2:4")
    assert numbers_by_counter(recording) == [(2, 2), (3, 3)]
    assert ledger_numbers(recording) == list(range(6))


@pytest.mark.parametrize(
    ("limit", "kept"), every(3, [("none", []), (":2", [0, 1]), ("4:", [4, 5]), ("-2:", [4, 5]), ("1:-3", [1, 2])])
)
def test_a_limit_is_a_slice_and_leaves_a_gap(limit, kept, record_text, check):
    recording = record_text(SET_UP + LOOPS["a function"], f"--iterations={limit}")
    assert [step for step, _ in numbers_by_counter(recording)] == kept
    report = check(recording)
    assert problems(report) == [] and report["replay"]["agrees"]
    assert any("--iterations" in gap for gap in report["coverage"]["gaps"])


def test_an_error_outside_the_limit_is_still_an_error(record_text, check):
    loop = "for step in range(6):\n    y = model.weight.exp()\n    if step == 4: y += 1\n    y.sum().backward()"
    first = problems(check(record_text(SET_UP + loop, "--iterations", ":2")))[0]
    assert (first["severity"], first["iteration"]) == ("error", 4)
    assert verdict(check(record_text(SET_UP + loop, "--iterations", "4:5"))) == ("saved-tensor-modified", 18)


@pytest.mark.parametrize("limit", every(3, ["3", "1:2:3", "a:b"]))
def test_a_bad_limit_is_refused(limit, run_text):
    outcome = run_text("", options=["--iterations", limit])
    assert outcome.status == 2 and "not a range of iterations" in outcome.stderr
