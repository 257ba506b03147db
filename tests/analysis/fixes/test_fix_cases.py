"""`retrograde fix` on the labelled programs: its patch must work, and compute what the twin does where that is asked."""

import json
import os
import shutil
import subprocess

import pytest
from support.forked_runs import run_forked
from support.labelled_cases import cases_in

SLICE = {
    "field/gan_shared_fake_score.py",
    "field/char_lstm_carried_state.py",
    "field/wasserstein_critic_signs.py",
    "verdicts/closure_reuses_prediction.py",
    "verdicts/finetune_with_decode_cache.py",
    "training/branches_in_plain_list.py",
    "training/clipping_scaled_gradients.py",
}
# Their fixes need code that only the user can write.
ADVICE = {
    "field/binned_depth_regression.py",
    "field/pinn_advection_residual.py",
    "field/vector_quantizer_dictionary.py",
}
CASES = [
    case
    for case in cases_in("field", "verdicts", "training")
    if case.values[0].label["finding"] and not case.values[0].label.get("advice_only")
    if case.id in SLICE or os.environ.get("RETROGRADE_FULL")
]


def problems(result):
    return [finding for finding in json.loads(result.stdout)["findings"] if finding["severity"] != "note"]


@pytest.mark.parametrize("case", CASES)
def test_the_first_fix_is_verified_and_works(case, run_fix, run_retrograde, tmp_path):
    name, flags = case.script.name, case.label.get("flags", [])
    shutil.copy(case.script, tmp_path)
    fix = problems(run_fix(tmp_path, "--json", *flags, name, *case.arguments))[0]["fixes"][0]
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert (tmp_path / name).read_bytes() == case.script.read_bytes()
    if f"{case.script.parent.name}/{name}" in ADVICE:
        assert not fix["verified"] and fix["patch"] is None
        return

    assert fix["verified"] and fix["tried"] == "pytorch", fix
    subprocess.run(["patch", "-p1", "--fuzz=0", "-s"], input=fix["patch"], text=True, cwd=tmp_path, check=True)
    patched = run_forked(name, tmp_path, *case.arguments, record=[])
    assert patched.status == 0, patched
    assert problems(run_retrograde("check", "--json", *flags, tmp_path / "run.rgz")) == []
    if case.label.get("fix_like_twin"):
        twin = case.script.with_name(f"{case.script.stem}_fixed.py")
        assert patched.stdout == run_forked(twin, tmp_path, *case.arguments).stdout
