"""The labelled programs get the same verdicts on the pretend GPU."""

import dataclasses

import pytest
from support.labelled_cases import cases_in, judge_case, judge_program
from support.slices import every

# The others give "cpu" to autocast or to a scaler.
ON_ANY_DEVICE = [case for case in cases_in("training") if '"cpu"' not in case.values[0].script.read_text()]


@pytest.mark.parametrize("case", cases_in("devices"))
def test_a_program_for_a_gpu_runs_unchanged_and_gets_its_verdict(case, runs, run_retrograde):
    judge_program(case, runs, run_retrograde, device="cuda")


@pytest.mark.parametrize("case", cases_in("field"))
def test_a_field_case_gets_its_verdict_with_cuda_as_the_default_device(case, runs, run_retrograde):
    # A GPU's kernels make other nodes.
    finding = {key: value for key, value in (case.label["finding"] or {}).items() if key != "node"}
    label = {**case.label, "finding": finding or None}
    judge_case(dataclasses.replace(case, label=label), runs, run_retrograde, device="default")


@pytest.mark.parametrize("case", every(8, ON_ANY_DEVICE))
def test_the_ledger_finds_the_same_faults_there(case, runs, run_retrograde):
    judge_program(case, runs, run_retrograde, device="default")
