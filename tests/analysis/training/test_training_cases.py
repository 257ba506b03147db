"""Whole training programs: each fault is blamed on its line, and the corrected twins and look-alikes get no warning."""

import os

import pytest
from support.labelled_cases import cases_in, judge_program

LONG = ("long_run", "healthy_amp", "step_300", "benign_overflow", "two_nans")


def is_in_slice(case):
    return not any(word in case.id for word in ("_fixed", *LONG))


PROGRAMS = [case for case in cases_in("training") if os.environ.get("RETROGRADE_FULL") or is_in_slice(case)]


@pytest.mark.parametrize("case", PROGRAMS)
def test_a_training_program_gets_its_verdict(case, runs, run_retrograde):
    judge_program(case, runs, run_retrograde)
