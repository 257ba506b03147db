"""Python runs this as it starts, since a trial puts its folder on PYTHONPATH. So every process joins the trial."""

import importlib.machinery
import importlib.util
import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _join() -> None:
    sys.path.insert(0, os.path.normpath(os.path.join(_FOLDER, "../../..")))
    try:
        from retrograde.trial.processes import join_trial
    finally:
        del sys.path[0]
    join_trial()


def _run_the_one_that_this_hides() -> None:
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", [each for each in sys.path if each != _FOLDER])
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if sys.version_info >= (3, 9) and "RETROGRADE_TRIAL" in os.environ:
    _join()
_run_the_one_that_this_hides()
