"""One verdict for the recordings of a job of several ranks."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.jobs import ENVIRONMENT, RECORD, record_job, torchrun
from support.labelled_cases import cases_in, judge_job
from support.paths import CASES
from support.run_store import Program

IS_FULL = bool(os.environ.get("RETROGRADE_FULL"))
only_in_full = pytest.mark.skipif(not IS_FULL, reason="slow")
SCRIPTS = Path(__file__).parent / "scripts"
SLICE = {"drift_bypassed_wrapper.py", "marked_ready_twice.py", "mp_spawn_inplace.py", "nan_from_one_rank.py"}


@pytest.fixture
def check(run_retrograde):
    return lambda *files, status: json.loads(run_retrograde("check", "--json", *files, status=status).stdout)


@pytest.fixture
def nan_job(runs):
    return runs.job(Program(CASES / "ranks/nan_from_one_rank.py"), 2)


def culprit_line(script, mark="culprit"):
    return next(number for number, line in enumerate(script.read_text().splitlines(), 1) if f"# {mark}" in line)


def first_problem(report):
    finding = report["findings"][0]
    return finding["kind"], finding["rank"], finding["caused_at"]["line"]


@pytest.mark.parametrize("case", [c for c in cases_in("ranks") if IS_FULL or c.id.split("/")[1] in SLICE])
def test_a_job_gets_its_verdict(case, runs, run_retrograde):
    judge_job(case, runs, run_retrograde)


@pytest.mark.parametrize(
    "kind", ["ddp", "join", "static", "fsdp1", "pipeline", "stages"] if IS_FULL else ["ddp", "stages"]
)
def test_correct_training_replays_in_agreement(kind, runs, check):
    report = check(*runs.job(Program(SCRIPTS / "parallel.py", (kind,)), 2), status=0)
    assert report["replay"]["agrees"] and report["coverage"]["complete"], report


def test_missing_ranks_are_named_and_the_rest_judged(nan_job, check):
    blamed = first_problem(check(*nan_job, status=1))
    report = check(nan_job[blamed[1]], status=1)
    assert first_problem(report) == blamed
    assert any(f"ank {1 - blamed[1]}" in gap for gap in report["coverage"]["gaps"])


def test_files_of_different_jobs_are_refused_by_name(nan_job, runs, run_retrograde):
    stranger = runs.job(Program(SCRIPTS / "parallel.py", ("ddp",)), 2)[1]
    assert str(stranger) in run_retrograde("check", nan_job[0], stranger, status=2).stderr


def test_stats_and_reports_take_the_whole_job(nan_job, run_retrograde, check, tmp_path):
    assert len(json.loads(run_retrograde("stats", "--json", *nan_job).stdout)["ranks"]) == 2
    run_retrograde("report", "-o", tmp_path / "job.json", "-o", tmp_path / "job.html", *nan_job, status=0)
    assert first_problem(json.loads((tmp_path / "job.json").read_text())) == first_problem(check(*nan_job, status=1))


def test_a_hung_job_that_is_stopped_leaves_its_files_and_gets_its_verdict(check, tmp_path):
    script = SCRIPTS / "hang.py"
    command = [*torchrun(3), *RECORD, script]
    with subprocess.Popen(command, cwd=tmp_path, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as job:
        try:
            assert job.stdout.readline() == "hanging\n"
            time.sleep(2)
        finally:
            job.send_signal(signal.SIGTERM)
        # Far less than the 30 s after which torchrun would kill its workers.
        job.wait(timeout=10)
    recordings = sorted(tmp_path.glob("*.rgz"))
    assert [path.name for path in recordings] == [f"run.rank{rank}.rgz" for rank in range(3)]
    assert first_problem(check(*recordings, status=1)) == ("collective-mismatch", 2, culprit_line(script))


@only_in_full
@pytest.mark.parametrize(("how", "rank"), [("resume", 0), ("initialise", None)])
def test_weights_that_are_set_after_wrapping_are_blamed_on_that_line(how, rank, runs, check):
    script = SCRIPTS / "late_start.py"
    report = check(*runs.job(Program(script, (how,)), 2), status=1)
    assert first_problem(report) == ("replica-drift", rank, culprit_line(script, how))


@only_in_full
def test_two_ranks_that_both_receive_first_are_told_who_waits_for_whom(runs, check):
    script = SCRIPTS / "both_receive.py"
    report = check(*runs.job(Program(script), 2), status=1)
    assert first_problem(report) == ("collective-mismatch", None, culprit_line(script))
    finding = report["findings"][0]
    assert "from rank 0" in finding["message"] and "from rank 1" in finding["message"]
    assert "batch_isend_irecv" in finding["fixes"][0]["summary"]


@only_in_full
def test_lightnings_own_processes_are_recorded(check, tmp_path):
    script = SCRIPTS / "lightning_ddp.py"
    record_job(tmp_path, script)
    report = check(*tmp_path.glob("*.rgz"), status=1)
    assert first_problem(report) == ("non-finite-gradient", 1, culprit_line(script))


@only_in_full
def test_record_prints_the_verdict_of_a_job_that_accelerate_launches(run_retrograde, tmp_path):
    launch = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2", "--main_process_port=0"]
    record = ["record", "--python", sys.executable, *launch, SCRIPTS / "accelerated.py"]
    result = run_retrograde(*record, cwd=tmp_path, env=ENVIRONMENT)
    assert "replica-drift" in result.stdout + result.stderr


@only_in_full
@pytest.mark.parametrize("name", ["marked_ready_twice.py", "mp_spawn_inplace.py"])
def test_a_fix_is_tried_through_the_launcher(name, run_retrograde, tmp_path):
    shutil.copy(CASES / "ranks" / name, tmp_path)
    command = ["--python", sys.executable, name] if "spawn" in name else ["--", *torchrun(2), name]
    result = run_retrograde("fix", "--json", *command, cwd=tmp_path, env=ENVIRONMENT, status=1)
    fix = json.loads(result.stdout)["findings"][0]["fixes"][0]
    assert fix["verified"] and fix["tried"] == "pytorch", fix
