"""Whole programs run under the recorder as they do without, and the verdict is right or admits its gap."""

import pytest
from support.labelled_cases import cases_in, judge_program


@pytest.mark.parametrize("case", cases_in("verdicts"))
def test_a_program_runs_unchanged_and_gets_its_verdict(case, runs, run_retrograde):
    judge_program(case, runs, run_retrograde)
