"""Picks the part of a long list of cases that CI runs. RETROGRADE_FULL runs them all."""

import os


def every(step, cases):
    cases = list(cases)
    return cases if os.environ.get("RETROGRADE_FULL") else cases[::step]
