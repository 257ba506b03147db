"""Each labelled script runs under the recorder as it does without, and its recording gets the right verdict."""

import os

import pytest
from support.labelled_cases import cases_in, judge_case

SLOW_GROUPS = ["models"] if os.environ.get("RETROGRADE_FULL") else []


@pytest.mark.parametrize("case", cases_in("semantics", "field", *SLOW_GROUPS))
def test_a_case_runs_unchanged_and_gets_its_verdict(case, runs, run_retrograde):
    judge_case(case, runs, run_retrograde)
