"""Judges the cases of a folder in tests/cases by its expected.json.

A key is a script and its arguments. Its `finding` is null for a correct program. `flags` go to `check`.

`judge_case` is for scripts that Retrograde must follow in full:

    finding           kind, severity and node; the lines raised_at, created_at and caused_at, or lists of them
    ignore_warnings   only errors count
    backward_order    the nodes that run
    may_be_opaque     parts of the names of the only ops that the engine may lack

`judge_program` is for whole programs, each run from a folder of its own with `site-packages` on its path:

    finding           kind, or a list of kinds; caused_at, the lines that may be blamed; iteration;
                      inner_file, if those lines are in a library
    record            the recorder's options
    or_gap            a gap in the coverage excuses a missed fault or a replay that disagrees, never a wrong finding
    output_varies     what it prints differs from run to run

`judge_job` is for programs of several processes. `ranks` is how many torchrun starts, and `finding` may have a `rank`.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.paths import CASES
from support.run_store import Program


@dataclass
class Case:
    script: Path
    arguments: tuple
    label: dict


def cases_in(*groups):
    """The parameters for a test of the cases in these folders."""
    cases = []
    for group in groups:
        for key, label in json.loads((CASES / group / "expected.json").read_text()).items():
            script, *arguments = key.split()
            cases.append(pytest.param(Case(CASES / group / script, tuple(arguments), label), id=f"{group}/{key}"))
    return cases


def _as_list(value):
    return value if isinstance(value, list) else [value]


def _check(run_retrograde, case, *recordings):
    """The report, and its errors and warnings."""
    result = run_retrograde("check", "--json", *case.label.get("flags", []), *recordings)
    assert result.returncode in (0, 1), result.stderr
    report = json.loads(result.stdout)
    problems = [finding for finding in report["findings"] if finding["severity"] != "note"]
    assert result.returncode == (1 if problems else 0)
    return report, problems


def _assert_is_labelled(finding, wanted):
    for key, value in wanted.items():
        if key.endswith("_at"):
            assert (finding[key] or {}).get("line") in _as_list(value), f"{key}: {finding['message']}"
        else:
            assert finding[key] == value, finding["message"]


def judge_case(case, runs, run_retrograde, device=None):
    label = case.label
    program = Program(case.script, case.arguments, device=device)
    assert runs.recorded(program) == runs.plain(program)
    recording = runs.recording(program)
    report, problems = _check(run_retrograde, case, recording)

    if label.get("ignore_warnings"):
        problems = [finding for finding in problems if finding["severity"] == "error"]
    if label["finding"]:
        assert problems, "the fault is missed"
        _assert_is_labelled(problems[0], label["finding"])
    else:
        assert problems == []

    replay = report["replay"]
    assert replay["agrees"], replay
    if "may_be_opaque" in label:
        assert [op for op in replay["opaque_ops"] if not any(part in op for part in label["may_be_opaque"])] == []
        assert replay["gradient_error"] < 1e-2
    if "backward_order" in label:
        assert json.loads(run_retrograde("dump", recording).stdout)["backward_order"] == label["backward_order"]


def _assert_blames(finding, wanted, script):
    place = finding["caused_at"] or {}
    if "inner_file" in wanted:
        place = place.get("inner") or {}
    assert Path(place.get("file", "")).name == wanted.get("inner_file", script.name), finding["message"]
    assert place["line"] in wanted["caused_at"], finding["message"]


def judge_program(case, runs, run_retrograde, device=None):
    label = case.label
    libraries = tuple(case.script.parent.glob("site-packages"))
    program = Program(
        case.script, case.arguments, tuple(label.get("record", [])), libraries, is_copied=True, device=device
    )
    plain, recorded = runs.plain(program), runs.recorded(program)
    assert recorded.status == plain.status, f"recording changed the run: {recorded}"
    assert recorded.stdout == plain.stdout or label.get("output_varies"), "recording changed the output"

    report, problems = _check(run_retrograde, case, runs.recording(program))
    _assert_verdict(case, report, problems)
    assert not problems or problems[0]["severity"] == "error" or plain.status == 0, "it fails, with no error found"


def judge_job(case, runs, run_retrograde):
    recordings = runs.job(Program(case.script, case.arguments), case.label.get("ranks"))
    _assert_verdict(case, *_check(run_retrograde, case, *recordings))


def _assert_verdict(case, report, problems):
    label, wanted = case.label, case.label["finding"]
    coverage = report.get("coverage", {})
    is_excused = label.get("or_gap") and coverage.get("complete") is False
    if wanted is None:
        assert problems == []
        assert is_excused or report["replay"]["agrees"], report["replay"]
        assert is_excused or coverage.get("complete"), coverage
        return
    if not problems:
        assert is_excused, "the fault is missed"
        return

    first = problems[0]
    assert first["kind"] in _as_list(wanted["kind"]), first["message"]
    for key in wanted.keys() & {"iteration", "rank"}:
        assert first.get(key) == wanted[key], first["message"]
    for finding in problems:
        _assert_blames(finding, wanted, case.script)
