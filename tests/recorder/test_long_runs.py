"""A verdict does not depend on how long the run went on, or on how large its model is."""

import json

import pytest
from support.archives import events_of, manifest_of
from support.labelled_cases import cases_in
from support.paths import ROOT
from support.report_parts import culprit_line, problems, verdict
from support.slices import every

HEALTHY = """
import runpy
def train_well():
    weight = torch.nn.Parameter(torch.ones(2))
    optimizer = torch.optim.SGD([weight], lr=1e-4)
    for _ in range(1000):
        optimizer.zero_grad()
        weight.square().sum().backward()
        optimizer.step()
"""


@pytest.mark.parametrize("case", every(18, cases_in("field")))
def test_a_field_case_between_healthy_iterations_keeps_its_verdict(case, record_text, check):
    run_case = f"try: runpy.run_path({str(case.script)!r}, run_name='__main__')\nfinally: train_well()"
    recording = record_text(HEALTHY + "train_well()\n" + run_case)
    found = problems(check(recording, *case.label.get("flags", [])))
    if case.label.get("ignore_warnings"):
        found = [finding for finding in found if finding["severity"] == "error"]
    wanted = case.label["finding"]
    assert [finding["kind"] for finding in found[:1]] == ([wanted["kind"]] if wanted else [])
    if wanted and "caused_at" in wanted:
        lines = wanted["caused_at"]
        assert found[0]["caused_at"]["line"] in (lines if isinstance(lines, list) else [lines])


def loop(body, iterations=320, width=4, set_up="pass"):
    """The body's first line is line 9. It may change `hidden` and `loss`."""
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    return (
        f"torch.manual_seed(0)\nmodel = torch.nn.Linear({width}, {width})\n{set_up}\n"
        "optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)\n"
        f"for step in range({iterations}):\n"
        f"    hidden = model(torch.randn(2, {width})).tanh()\n"
        f"    loss = hidden.square().mean()\n{lines}"
        "    optimizer.zero_grad()\n    loss.backward()\n    optimizer.step()\n"
    )


def first_of(report):
    return (*verdict(report), problems(report)[0]["iteration"])


def test_evaluation_does_not_push_the_training_out(record_text, check):
    evaluation = "with torch.no_grad():\n    for _ in range(2000): model(torch.ones(4)).relu().sum()\n"
    recording = record_text(loop("if step == 318: hidden.data.mul_(2)") + evaluation)
    assert first_of(check(recording)) == ("silent-mutation", 9, 318)
    kept = {event.get("number") for event in events_of(recording) if event["e"] == "iteration"}
    assert kept >= {316, 317, 318, 319}
    assert manifest_of(recording)["steps"]["kept"] < 20


@pytest.mark.parametrize(
    "variety",
    ["loss = loss + model(torch.ones(1 + step, 4)).mean()", "for _ in range(step % 97 // 2): loss = loss * 1.0"],
    ids=["shapes", "control flow"],
)
def test_a_loop_that_always_changes_stays_bounded_and_keeps_a_late_fault(variety, record_text, check):
    recording = record_text(loop("if step == 290: hidden.data.mul_(2)\n" + variety))
    assert manifest_of(recording)["steps"]["kept"] < 64
    assert first_of(check(recording)) == ("silent-mutation", 9, 290)


def test_a_kept_iteration_counts_the_dropped_ones_that_repeat_it(record_text):
    manifest = manifest_of(record_text(loop("if step % 10 == 5: loss = loss * 2", iterations=400)))
    repeats = {entry["iteration"]: entry["repeats"] for entry in manifest["iterations"]["kept"]}
    assert repeats[5] == 39
    assert sum(repeats.values()) + manifest["steps"]["kept"] == manifest["steps"]["run"]


def test_a_write_in_a_repeating_iteration_is_kept_for_the_graph_that_it_spoils(record_text, check):
    body = "buffers[(step + 150) % 400].add_(1)\nif step == 20: old = (model.bias * buffers[300]).sum()"
    set_up = "buffers = [torch.ones(4) for _ in range(400)]"
    report = check(record_text(loop(body, set_up=set_up) + "old.backward()"))
    assert verdict(report) == ("saved-tensor-modified", 9)


def test_a_nan_that_was_once_skipped_is_still_found_when_it_is_not(record_text, check):
    body = "loss = loss + (hidden.abs() * float(step not in (10, 200))).sqrt().sum()\nif step == 10: continue"
    assert first_of(check(record_text(loop(body)))) == ("non-finite-gradient", 9, 200)


def keys_with_values(recording, iteration):
    events = events_of(recording)
    start = next(i for i, event in enumerate(events) if event["e"] == "iteration" and event.get("number") == iteration)
    end = next((i for i, event in enumerate(events) if i > start and event["e"] == "cut"), None)
    return {tuple(event["shape"]) for event in events[start:end] if event["e"] == "tensor" and "values" in event}


@pytest.mark.parametrize(
    ("fault", "kind"),
    [("loss = loss + (hidden * 0).sqrt().sum()", "non-finite-gradient"), ("hidden.data.mul_(2)", "silent-mutation")],
)
def test_a_large_model_has_values_at_its_incident_and_not_at_every_iteration(fault, kind, record_text, check):
    recording = record_text(loop(f"if step == 12: {fault}", iterations=24, width=1500))
    assert (1500, 1500) in keys_with_values(recording, 12)
    assert keys_with_values(recording, 22) == set()
    assert recording.stat().st_size < 5 * 1500 * 1500 * 4
    report = check(recording)
    assert first_of(report) == (kind, 9, 12)
    assert report["replay"]["agrees"], report["replay"]


@pytest.mark.parametrize("budget", ["0", "512MB"])
def test_a_nan_that_later_iterations_inherit_is_reported_once(budget, record_text, check):
    text = loop("if step == 12: loss = loss + (hidden * 0).sqrt().sum()", iterations=24, width=1500)
    found = problems(check(record_text(text, f"--values={budget}")))
    assert [(finding["caused_at"]["line"], finding["iteration"]) for finding in found] == [(9, 12)]


def test_a_step_that_ran_with_the_tap_off_is_still_blamed(record_text, check):
    body = "if step == 12: old = model(torch.ones(1500, requires_grad=True)).sum()\nif step == 15: old.backward()"
    recording = record_text(loop(body, iterations=24, width=1500))
    assert any(event.get("op") == "AdamW.step" for event in events_of(recording))
    report = check(recording)
    assert verdict(report) == ("saved-tensor-modified", 13)
    assert report["replay"]["agrees"], report["replay"]


def test_a_gradient_that_has_shrunk_to_rounding_is_no_gap(record_text, check):
    recording = record_text(
        """
        torch.manual_seed(0)
        x = torch.randn(64, 3)
        y = x @ torch.tensor([1.0, -2.0, 3.0])
        weight = torch.zeros(3, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.45)
        for _ in range(30):
            optimizer.zero_grad()
            (x @ weight - y).square().mean().backward()
            optimizer.step()
        """
    )
    assert check(recording)["coverage"] == {"complete": True, "gaps": []}


@pytest.mark.parametrize(
    "gradient", ["torch.autograd.grad(loss, weight)[0]", "(loss.backward(), weight.grad)[1]"], ids=["grad", "backward"]
)
def test_updates_that_amplify_rounding_do_not_carry_the_replay_away(gradient, record_text, check):
    recording = record_text(
        f"""
        torch.manual_seed(0)
        state = torch.randn(256)
        for _ in range(24):
            weight = state.clone().requires_grad_()
            loss = (weight * weight.sin().exp().mean()).cos().sum()
            state = state - 8 * {gradient}
        """
    )
    assert check(recording)["replay"]["worst_gradient_error"] < 0.05


def test_a_large_tensor_does_not_cost_the_small_ones_their_values(record_text, check):
    recording = record_text(
        """
        large = torch.randn(25_000).sum()
        weight = torch.randn(500, requires_grad=True)
        (weight * torch.randn(500)).sum().backward()
        """,
        "--values=101000",
    )
    assert check(recording)["replay"]["gradient_error"] < 1e-6


@pytest.mark.parametrize("budget", every(2, ["0", "512MB"]))
def test_flags_tell_nan_from_infinity_and_name_the_edge_of_a_birth(budget, record_text):
    recording = record_text(
        """
        zero = torch.zeros(2, requires_grad=True)
        infinite = 1 / zero.detach()
        infinite * 0
        torch.full((2,), 3e38) * 1
        (torch.ones(2, requires_grad=True) * zero).sqrt().sum().backward()
        """,
        f"--values={budget}",
    )
    events = events_of(recording)
    results = [event["outputs"][0] for event in events if event["e"] == "op"]
    assert [(each.get("inf"), each.get("nan")) for each in results if each.get("non_finite")][-2:] == [
        (True, None),
        (None, True),
    ]
    end = next(event for event in events if event["e"] == "end")
    births = [(end["order"][position][1], edge, flag) for position, edge, flag in end["born"]]
    assert births == [("SqrtBackward0", 0, "inf"), ("MulBackward0", 0, "nan")]


def test_what_a_scaler_does_is_recorded(record_text):
    recording = record_text(
        """
        weight = torch.nn.Parameter(torch.ones(2))
        optimizer, scaler = torch.optim.SGD([weight], lr=0.1), torch.amp.GradScaler("cpu")
        for step in range(2):
            optimizer.zero_grad()
            scaler.scale(weight.half().sum().float()).backward()
            scaler.step(optimizer)
            scaler.update()
        """
    )
    actions = [(event["action"], event.get("skipped")) for event in events_of(recording) if event["e"] == "scaler"]
    assert [action for action, _ in actions] == ["scale", "unscale", "step", "update"] * 2
    assert [skipped for action, skipped in actions if action == "step"] == [True, None]


def test_tensors_die_when_they_did_under_pytorch(record_text, run_retrograde):
    recording = record_text(
        """
        weights = [torch.randn(256, 256, requires_grad=True) for _ in range(16)]
        def model(hidden):
            for weight in weights:
                hidden = torch.tanh(hidden @ weight)
            return hidden.sum()
        model(x := torch.randn(256, 256)).backward()
        """
    )
    peak = json.loads(run_retrograde("stats", "--json", recording, status=0).stdout)["memory"]["peak_bytes"]
    assert peak == pytest.approx(4.5 * 2**20, rel=0.01)


def test_an_unfinished_recording_of_version_2_opens(check):
    report = check(ROOT / "tests/recorder/version2.rgz")
    assert first_of(report) == ("silent-mutation", culprit_line(ROOT / "tests/recorder/version2.py"), 280)
    assert report["replay"]["agrees"] and report["replay"]["gradient_error"] < 1e-6
