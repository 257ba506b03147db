"""The ledger holds PyTorch's own numbers, and `stats` shows what stands out."""

import json
import zipfile
from pathlib import Path

import pytest
from support.archives import STORED, rewritten
from support.paths import CASES
from support.run_store import Program

SCRIPTS = Path(__file__).with_name("scripts")


@pytest.fixture
def stats_of(run_retrograde):
    return lambda path: json.loads(run_retrograde("stats", "--json", path, status=0).stdout)


@pytest.fixture
def measured(runs, stats_of):
    """What a script prints of itself as JSON when it is not recorded, and the stats of its recording."""

    def measure(script, *arguments, options=()):
        program = Program(SCRIPTS / script, arguments, tuple(options))
        plain = runs.plain(program)
        assert plain.status == 0, plain
        assert runs.recorded(program).stdout == plain.stdout
        with zipfile.ZipFile(runs.recording(program)) as archive:
            assert json.loads(archive.read("manifest.json"))["problems"] == []
        return json.loads(plain.stdout), stats_of(runs.recording(program))

    return measure


def assert_same_numbers(rows, expected, tolerances):
    assert [row["iteration"] for row in rows] == list(range(len(expected)))
    for row, wanted in zip(rows, expected, strict=True):
        assert row["loss"] == pytest.approx(wanted["loss"], rel=1e-5)
        for name, numbers in wanted["parameters"].items():
            for key, number in numbers.items():
                found = row["parameters"][name][key]
                assert found == pytest.approx(number, **tolerances.get(key, {"rel": 1e-5})), (
                    row["iteration"],
                    name,
                    key,
                )


@pytest.mark.parametrize("options", [(), ("--iterations=none",)], ids=["default", "none"])
def test_the_numbers_of_600_iterations_are_pytorchs(options, measured):
    expected, stats = measured("measured_run.py", "600", options=options)
    assert_same_numbers(stats["iterations"], expected, {"update_ratio": {"rel": 1e-3}, "zeros": {"abs": 1e-3}})
    rates = [rate for row in stats["iterations"] for rate in row["learning_rates"]]
    assert rates == pytest.approx([row["rate"] for row in expected])


def test_the_update_of_a_large_parameter_is_estimated_and_its_norms_are_exact(measured):
    expected, stats = measured("measured_run.py", "4", "400")
    assert_same_numbers(stats["iterations"], expected, {"update_ratio": {"rel": 0.1}, "zeros": {"abs": 0.05}})


@pytest.mark.parametrize(
    "kind", ["sparse", "complex", "channels_last", "bfloat16", "float64", "lazy", "swapped", "hooked"]
)
def test_unusual_parameters_are_measured(kind, measured):
    expected, stats = measured("unusual_parameters.py", kind)
    assert_same_numbers(stats["iterations"], expected, {})


def test_meta_parameters_have_no_numbers(measured):
    _, stats = measured("unusual_parameters.py", "meta")
    assert [(row["loss"], row["parameters"]) for row in stats["iterations"]] == [(None, {})] * 3


def test_a_scaler_shows_its_scale_and_its_skips(recording_of, stats_of):
    rows = stats_of(recording_of(CASES / "training/healthy_amp.py", "300"))["iterations"]
    assert rows[0]["scale"] == 65536 and rows[0]["loss"] < 10 and any(row["skipped"] for row in rows)
    for row, following in zip(rows, rows[1:], strict=False):
        assert following["scale"] == (row["scale"] / 2 if row["skipped"] else row["scale"])
        assert row["skipped"] == any(each["non_finite"] for each in row["parameters"].values())
        assert row["skipped"] == (row["parameters"]["model.weight"]["update_ratio"] == 0)


def test_leaked_graphs_are_counted(recording_of, stats_of):
    script = CASES / "training/long_run.py"
    for fault, counts in [("none", [0] * 20), ("leak_list", list(range(20)))]:
        rows = stats_of(recording_of(script, fault, "20"))["iterations"]
        assert [row["live_graphs"] for row in rows] == counts
        assert rows[0]["saved_bytes"] == (32 + 32 + 4) * 4


def test_what_a_loop_makes_again_keeps_one_entry(recording_of):
    def declared(steps):
        with zipfile.ZipFile(recording_of(SCRIPTS / "renewed.py", steps, options=["--iterations=none"])) as archive:
            lines = [json.loads(line) for line in archive.read("ledger.jsonl").splitlines()]
        return [max(line[kind] for line in lines if line["e"] == kind) for kind in ("leaf", "optimizer")]

    assert declared("400") == declared("200")


def test_a_model_file_gives_the_numbers_of_its_recording(recording_of, stats_of):
    path = SCRIPTS / "by_hand.py"
    recorded = stats_of(recording_of(path))["iterations"]
    keys = ("grad_norm", "weight_norm", "update_ratio", "zeros")
    for row in recorded:
        row["parameters"] = {name: {key: each[key] for key in keys} for name, each in row["parameters"].items()}
    assert len(recorded) == 5 and len(recorded[0]["parameters"]) == 2
    assert_same_numbers(stats_of(path)["iterations"], recorded, {"update_ratio": {"rel": 2e-3}})


def test_a_recording_from_before_the_ledger_has_stats(stats_of):
    rows = stats_of(STORED)["iterations"]
    assert rows and any(each["grad_norm"] for each in rows[0]["parameters"].values())


@pytest.mark.parametrize("model", ["chain", "convolutions", "transformer"])
def test_the_peak_of_memory_is_the_profilers(model, runs, stats_of):
    profiled = runs.plain(Program(SCRIPTS / "one_pass.py", (model, "profile")))
    memory = stats_of(runs.recording(Program(SCRIPTS / "one_pass.py", (model, "plain"))))["memory"]
    assert memory["peak_bytes"] == pytest.approx(int(profiled.stdout), rel=0.05)
    others = memory["gradient_bytes"] + memory["update_bytes"] + memory["outside_modules_bytes"]
    assert sum(each["bytes"] for each in memory["by_module"]) + others == memory["peak_bytes"]


def test_the_text_names_the_smallest_gradient_and_what_holds_the_memory(recording_of, run_retrograde):
    recording = recording_of(SCRIPTS / "deep_lm.py")
    text = run_retrograde("stats", recording, status=0).stdout
    lines = text.splitlines()
    assert "model.blocks.3." in next(line for line in lines if line.startswith("Smallest"))
    blocks = [
        line.split()[-1]
        for line in lines[lines.index(next(filter(lambda each: "peaks" in each, lines))) :]
        if "blocks." in line
    ]
    assert blocks[:2] == ["model.blocks.1", "model.blocks.1.mlp"]
    assert len(lines) < 90 < len(run_retrograde("stats", "--all", recording).stdout.splitlines())


@pytest.mark.parametrize(
    ("script", "label", "name"),
    [
        ("round_zero_gradient", "Zero", "model"),
        ("exploding_lr", "Growing", "model"),
        ("exploding_lr", "Non-finite", "iteration 4"),
        ("branches_in_plain_list", "Not updated", "model.branches[0]"),
    ],
)
def test_the_text_marks_what_stands_out(script, label, name, recording_of, run_retrograde):
    lines = run_retrograde("stats", recording_of(CASES / f"training/{script}.py"), status=0).stdout.splitlines()
    assert name in next(line for line in lines if line.startswith(label))


@pytest.mark.parametrize(
    ("kind", "change", "complaint"),
    [
        ("row", {"pattern": 99}, "pattern"),
        ("row", {"grad_norm": [1]}, "`grad_norm` does not have one entry for each leaf"),
        ("row", {"values": []}, "`values` does not have one entry for each act"),
        ("row", {"scale": "large"}, "nan, inf or -inf"),
        ("row", {"iteration": -1}, "not in order"),
        ("set", {"leaves": [1, 0]}, "rising order"),
        ("leaf", {"leaf": 7}, "leaf"),
        ("leaf", {"shape": [2**40, 2**40]}, "shape"),
        ("optimizer", {"made": 10**6}, "made"),
    ],
)
def test_a_corrupt_ledger_is_refused(kind, change, complaint, tmp_path, recording_of, run_retrograde):
    def spoil(content):
        lines = [json.loads(line) for line in content.splitlines()]
        next(line for line in lines if line["e"] == kind).update(change)
        return "".join(json.dumps(line) + "\n" for line in lines).encode()

    bad = rewritten(tmp_path / "bad.rgz", "ledger.jsonl", spoil, recording_of(CASES / "training/forgot_zero_grad.py"))
    error = run_retrograde("stats", bad, status=2).stderr
    assert "of ledger.jsonl" in error and complaint in error
