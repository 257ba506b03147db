"""Whole training programs: each fault is blamed on its line, and the corrected twins and look-alikes get no warning."""

import pytest
from support.labelled_cases import cases_in, judge_program


@pytest.mark.parametrize("case", cases_in("training"))
def test_a_training_program_gets_its_verdict(case, runs, run_retrograde):
    judge_program(case, runs, run_retrograde)
