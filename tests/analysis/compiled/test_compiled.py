"""Programs under torch.compile: their verdicts, the cut that PyTorch made, and the fixes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.forked_runs import run_forked
from support.jobs import ENVIRONMENT, RECORD
from support.labelled_cases import cases_in, judge_program
from support.paths import CASES

IS_FULL = bool(os.environ.get("RETROGRADE_FULL"))
MODELS = Path(__file__).parent / "scripts/models.py"
SLICE = {
    "clean_variants.py break",
    "clean_variants.py optimizer",
    "donated_buffers.py",
    "nan_in_backward.py",
    "saved_only_when_compiled.py",
    "silent_under_inductor.py",
    "unused_output_gets_zeros.py",
    "wrong_decomposition.py",
}


@pytest.mark.parametrize("case", [c for c in cases_in("compiled") if IS_FULL or c.id.split("/")[1] in SLICE])
def test_a_compiled_program_runs_unchanged_and_gets_its_verdict(case, runs, run_retrograde):
    judge_program(case, runs, run_retrograde)


def assert_the_cut_is_pytorchs(run_retrograde, recording, printed):
    (region,) = json.loads(run_retrograde("partition", "--json", recording, status=0).stdout)["regions"]
    assert region["saved_bytes"] == int(printed)
    report = json.loads(run_retrograde("check", "--json", recording, status=0).stdout)
    assert report["replay"]["agrees"] and report["coverage"]["complete"], report
    return report


@pytest.mark.parametrize("model", ["mlp", "resnet", "gpt2"] if IS_FULL else ["resnet"])
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"] if IS_FULL else ["aot_eager"])
def test_saved_bytes_and_gradients_are_pytorchs_cold_and_warm(model, backend, run_retrograde, tmp_path):
    environment = {**ENVIRONMENT, "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    for _ in range(2 if backend == "inductor" else 1):
        command = [sys.executable, *RECORD, MODELS, model, backend]
        printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
        report = assert_the_cut_is_pytorchs(run_retrograde, tmp_path / "run.rgz", printed)
        assert report["replay"]["worst_gradient_error"] < 1e-4


@pytest.mark.parametrize("model", ["mlp", "resnet", "gpt2"] if IS_FULL else ["mlp"])
def test_rounding_under_autocast_is_no_mismatch(model, run_retrograde, tmp_path):
    outcome = run_forked(MODELS, tmp_path, model, "inductor" if IS_FULL else "aot_eager", "bf16", record=[])
    assert_the_cut_is_pytorchs(run_retrograde, tmp_path / "run.rgz", outcome.stdout)


def test_where_pytorchs_hooks_differ_the_region_is_a_gap_and_the_run_unharmed(run_retrograde, tmp_path):
    moved = "import retrograde.observers.captures as captures\ncaptures._GRAPH_COMPILE = 'torch.elsewhere'\n"
    (tmp_path / "moved.py").write_text(moved + MODELS.read_text())
    outcome = run_forked("moved.py", tmp_path, "mlp", "aot_eager", record=[])
    assert outcome == run_forked(MODELS, tmp_path, "mlp", "aot_eager")
    report = json.loads(run_retrograde("check", "--json", tmp_path / "run.rgz", status=0).stdout)
    assert report["replay"]["opaque_ops"] == ["CompiledFunction"]
    assert any("compiled region" in gap for gap in report["coverage"]["gaps"])


@pytest.mark.parametrize("kind", ["stale-gradient", "discarded-gradient", "missing-backward", "misplaced-clip"])
def test_a_gradient_is_followed_into_a_compiled_step(kind, recording_of, run_retrograde):
    script = MODELS.with_name("compiled_step.py")
    (finding,) = json.loads(run_retrograde("check", "--json", recording_of(script, kind), status=1).stdout)["findings"]
    assert finding["kind"] == kind
    assert script.read_text().splitlines()[finding["caused_at"]["line"] - 1].endswith(f"# {kind}")


@pytest.mark.parametrize(("function", "place"), [("norm", "late"), ("value", "early")])
def test_a_misplaced_clip_is_found_inside_a_region(function, place, recording_of, run_retrograde):
    script = MODELS.with_name("compiled_clip.py")
    output = run_retrograde("check", "--json", recording_of(script, function, place), status=1).stdout
    (finding,) = json.loads(output)["findings"]
    assert finding["kind"] == "misplaced-clip"
    assert script.read_text().splitlines()[finding["caused_at"]["line"] - 1].endswith(f"# {place}")


def test_a_clip_in_its_place_is_no_finding_though_two_models_share_the_region(recording_of, run_retrograde):
    recording = recording_of(MODELS.with_name("compiled_clip.py"), "value", "between")
    report = json.loads(run_retrograde("check", "--json", recording, status=0).stdout)
    assert report["findings"] == [] and report["coverage"]["complete"], report


@pytest.mark.parametrize("receiver", ["step", "input", "tangent"])
def test_rounding_that_a_region_amplifies_is_no_mismatch(receiver, recording_of, run_retrograde):
    recording = recording_of(MODELS.with_name("rounding.py"), receiver)
    report = json.loads(run_retrograde("check", "--json", recording, status=0).stdout)
    assert not any("region" in gap for gap in report["coverage"]["gaps"]), report


def test_a_write_outside_the_region_gets_a_verified_patch(run_fix, tmp_path):
    script = Path(shutil.copy(CASES / "compiled/saved_only_when_compiled.py", tmp_path))
    fix = json.loads(run_fix(tmp_path, "--json", script.name).stdout)["findings"][0]["fixes"][0]
    assert fix["verified"] and fix["tried"] == "pytorch", fix
