"""packaging/dev on a pretend system, whose package tools only note how they are called."""

import os
import subprocess

import pytest
from support.paths import ROOT

TOOLS = {
    "dpkg-query": "",
    "sudo": 'exec "$@"',
    "apt-get": 'echo "$*" >> "$CALLS"; [ "$2" != install ]',
    "apt-cache": """case $2 in
        qt6-base-dev) version=$QT ;;
        mold) version=$MOLD ;;
        *) version=4:99.1-1 ;;
    esac
    echo "  Candidate: $version"
    """,
}


@pytest.fixture
def build_on(tmp_path):
    for name, body in TOOLS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def build(**versions):
        calls = tmp_path / "calls"
        environment = {**os.environ, **versions, "PATH": f"{tmp_path}:{os.environ['PATH']}", "CALLS": str(calls)}
        result = subprocess.run([ROOT / "packaging/dev", "build"], env=environment, capture_output=True, text=True)
        return result, calls.read_text()

    return build


def test_a_system_that_is_too_old_is_told_so_before_anything_is_installed(build_on):
    result, calls = build_on(QT="6.2.4+dfsg-2ubuntu1", MOLD="(none)")
    assert result.returncode == 2 and "install" not in calls
    faults = [line.strip() for line in result.stderr.splitlines() if line.startswith("  ")]
    assert faults == ["mold is not offered", "qt6-base-dev is 6.2.4, and 6.4 is needed"]


def test_a_system_that_is_new_enough_gets_its_packages(build_on):
    result, calls = build_on(QT="6.10.0+dfsg-1", MOLD="1.0")
    assert "too old" not in result.stderr and "install" in calls and "qt6-base-dev" in calls
