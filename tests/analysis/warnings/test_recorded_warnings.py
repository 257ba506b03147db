"""Warnings from recordings. A line of a case that ends in `# blame KIND` must cause a finding of that kind."""

import json

import pytest
from support.paths import CASES


@pytest.mark.parametrize("script", sorted(CASES.glob("warnings/*.py")), ids=lambda path: path.stem)
def test_the_marked_lines_are_blamed_and_no_others(run_retrograde, recording_of, script):
    recording = recording_of(script, status=0)
    lines = enumerate(script.read_text().splitlines(), start=1)
    expected = [(number, line.split("# blame ")[1]) for number, line in lines if "# blame " in line]

    checked = run_retrograde("check", "--json", "--gradcheck", recording, status=1 if expected else 0)
    findings = json.loads(checked.stdout)["findings"]
    assert sorted((finding["caused_at"]["line"], finding["kind"]) for finding in findings) == expected
