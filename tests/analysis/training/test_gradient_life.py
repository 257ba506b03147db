"""Breaks in a gradient's life are found on their line, with the ops or without, and look-alikes get no warning."""

import json
import os

import pytest
from training_programs import CORRECT, FAULTY, PRELUDE

# Without ops, these cannot be told from programs that mean it.
NEED_OPS = {
    "a_plain_tensor",
    "cleared_between_two_losses",
    "no_backward_for_the_generator",
    "divergence_that_a_guard_stops",
}


WITHOUT_OPS = sorted(FAULTY.keys() - NEED_OPS)[:: 1 if os.environ.get("RETROGRADE_FULL") else 4]


@pytest.fixture
def problems_of(tmp_path, recording_of, run_retrograde):
    def problems(source, options=None):
        """With no options, the source is run as a model file."""
        path = tmp_path / "train.py"
        path.write_text(source)
        target = path if options is None else recording_of(path, options=options)
        report = json.loads(run_retrograde("check", "--json", target).stdout)
        assert not [gap for gap in report["coverage"]["gaps"] if "recorder" in gap]
        return [finding for finding in report["findings"] if finding["severity"] != "note"]

    return problems


def assert_blames(problems, source, kind, words):
    assert [finding["kind"] for finding in problems] == [kind]
    assert "# blame" in source.splitlines()[problems[0]["caused_at"]["line"] - 1]
    assert words in json.dumps(problems[0])
    assert problems[0]["fixes"]


@pytest.mark.parametrize("name", CORRECT)
def test_established_practice_gets_no_warning(name, problems_of):
    assert [finding["message"] for finding in problems_of(PRELUDE + CORRECT[name], [])] == []


@pytest.mark.parametrize("name", ["gan", "maml", "reptile", "saliency_by_a_hook", "a_schedule_is_wound_forward"])
def test_established_practice_gets_no_warning_from_the_ledger_alone(name, problems_of):
    assert [finding["message"] for finding in problems_of(PRELUDE + CORRECT[name], ["--iterations=none"])] == []


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_blamed_on_its_line(name, problems_of):
    kind, words, body = FAULTY[name]
    assert_blames(problems_of(PRELUDE + body, []), PRELUDE + body, kind, words)


@pytest.mark.parametrize("name", WITHOUT_OPS)
def test_the_ledger_alone_finds_the_fault(name, problems_of):
    kind, words, body = FAULTY[name]
    assert_blames(problems_of(PRELUDE + body, ["--iterations=none"]), PRELUDE + body, kind, words)


def test_a_fault_that_begins_late_is_dated(problems_of):
    source = PRELUDE + (
        "model = net()\n"
        "optimizer = SGD(model.parameters(), 1e-3)\n"
        "for step in range(400):\n"
        "    if not 300 <= step < 310:\n"
        "        optimizer.zero_grad()\n"
        "    F.mse_loss(model(x), y).backward()  # blame\n"
        "    optimizer.step()\n"
    )
    problems = problems_of(source, [])
    assert_blames(problems, source, "stale-gradient", "10 of 400")
    assert problems[0]["iteration"] == 300


MODEL_FILE = """\
import torch
torch.manual_seed(0)
x, y = torch.randn(16, 4).{type}(), torch.randn(16, 1).{type}()
w = torch.ones(4, 1).{type}().requires_grad_()
for step in range({steps}):
    loss = ((x @ w - y) ** 2).mean()
    {early}
    loss.backward(){backward}
    with torch.no_grad():
        if step % {group} == 0:
            w -= {rate} * w.grad{update}
    {late}
"""
SOUND = dict(type="float", steps=7, early="w.grad = None", backward="", group=1, rate=0.05, update="", late="pass")


@pytest.mark.parametrize(
    ("kind", "words", "changes"),
    [
        ("stale-gradient", "as many as 7", dict(early="pass", backward="  # blame")),
        ("discarded-gradient", "last of 3", dict(early="w.grad = None  # blame", group=3)),
        ("lost-update", "0 of the 4 elements", dict(type="bfloat16", rate=1e-4, update="  # blame")),
        ("divergence", "overflows", dict(steps=40, rate=5, update="  # blame")),
    ],
)
def test_a_model_file_gets_the_same_warnings(kind, words, changes, problems_of):
    source = MODEL_FILE.format(**{**SOUND, **changes})
    assert_blames(problems_of(source), source, kind, words)


@pytest.mark.parametrize(
    "changes", [{}, dict(early="pass", late="w.grad.zero_()"), dict(early="pass", late="w.grad *= 0.5")]
)
def test_a_sound_model_file_gets_none(changes, problems_of):
    assert problems_of(MODEL_FILE.format(**{**SOUND, **changes})) == []
