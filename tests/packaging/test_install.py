"""A staged install works away from the checkout, and its desktop files are valid."""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from support.paths import ROOT

APP_ID = "local.retrograde.Retrograde"
MIME_TYPE = "application/x-retrograde-recording"
SCRIPT = "import torch\nx = torch.ones(2, requires_grad=True)\ny = x.exp()\ny.add_(1)\ny.sum().backward()\n"


def run(*command, status=0, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def prefix(binary, tmp_path_factory):
    """Installed in one place and then moved, so that no absolute path can be what makes it work."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", binary.parents[1], "--prefix", folder / "staged")
    return (folder / "staged").rename(folder / "my programs")


@pytest.fixture(scope="module")
def program(prefix):
    return prefix / "bin/retrograde"


@pytest.fixture(scope="module")
def recording(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    (folder / "train.py").write_text(SCRIPT)
    run(program, "record", "--python", sys.executable, "-o", "run.rgz", "train.py", cwd=folder, status=1)
    return folder / "run.rgz"


@pytest.fixture(scope="module")
def commands(program):
    listing = run(program, "--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    names = re.findall(r"^  (\w+)", listing, re.MULTILINE)
    assert {"check", "record", "report"} <= set(names)
    return names


def cause_in(checked):
    finding = json.loads(checked)["findings"][0]
    return finding["kind"], finding["caused_at"]["line"]


def test_loads_its_own_kernels(prefix, program):
    kernels = re.search(r"libretrograde_kernels.so => (.*) \(", run("ldd", program).stdout)
    assert Path(kernels[1]).resolve().is_relative_to(prefix)


def test_records_and_exports_every_format(program, recording, tmp_path):
    names = [f"report.{extension}" for extension in "html md json sarif pdf svg png dot".split()]
    run(program, "report", recording, *(f"--output={name}" for name in names), cwd=tmp_path)
    assert all((tmp_path / name).stat().st_size > 200 for name in names)
    assert cause_in((tmp_path / "report.json").read_text()) == ("saved-tensor-modified", 4)


def test_lays_out_with_its_own_layout_program(prefix, program, tmp_path):
    layout = prefix / "libexec/retrograde/retrograde-layout"
    real = layout.rename(layout.with_name("real"))
    layout.write_text(f'#!/bin/sh\ntouch "{tmp_path}/called"\nexec "{real}" "$@"\n')
    layout.chmod(0o755)
    (tmp_path / "model.py").write_text(SCRIPT.replace("x.exp()", "(x.sin() * x.cos()).exp()"))
    run(program, "report", "model.py", "-o", "graph.svg", cwd=tmp_path)
    real.replace(layout)
    assert (tmp_path / "called").exists()


def test_desktop_files_are_valid_and_agree(prefix):
    launcher = prefix / f"share/applications/{APP_ID}.desktop"
    metainfo = prefix / f"share/metainfo/{APP_ID}.metainfo.xml"
    assert run("desktop-file-validate", launcher).stdout == ""
    run("appstreamcli", "validate", "--no-net", metainfo)
    entry = dict(line.split("=", 1) for line in launcher.read_text().splitlines()[1:])
    assert ET.parse(metainfo).findtext("launchable") == launcher.name
    assert entry["MimeType"] == MIME_TYPE + ";"
    assert (prefix / "bin" / entry["TryExec"]).is_file()
    assert (prefix / f"share/icons/hicolor/scalable/apps/{entry['Icon']}.svg").is_file()


def test_mime_type_matches_a_recording(prefix, recording):
    mime = prefix / "share/mime"
    run("update-mime-database", mime)
    assert f"{MIME_TYPE}:*.rgz" in (mime / "globs").read_text()
    rules = re.findall(rb">(\d+)=..(.*)\n", (mime / "magic").read_bytes())
    assert len(rules) == 2
    assert all(recording.read_bytes()[int(offset) :].startswith(value) for offset, value in rules)


def test_man_page_has_every_command_and_option(prefix, program, commands):
    source = gzip.decompress((prefix / "share/man/man1/retrograde.1.gz").read_bytes()).decode()
    page = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", input=source)
    assert page.stderr == ""
    for command in commands:
        assert f"retrograde {command} [options]" in page.stdout
        for option in set(re.findall(r"--[a-z][a-z-]+", run(program, command, "--help").stdout)) - {"--help"}:
            assert option in page.stdout


def test_bash_completes(prefix, commands, tmp_path):
    def complete(*words):
        script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _retrograde; echo "${COMPREPLY[@]}"'
        source = prefix / "share/bash-completion/completions/retrograde"
        return run("bash", "-c", script, source, "retrograde", *words, cwd=tmp_path).stdout.split()

    assert complete("") == commands
    assert complete("report", "model.py", "--red") == ["--redact"]
    assert complete("check", "--red") == []


def test_fish_completes_and_zsh_parses(prefix):
    source = prefix / "share/fish/vendor_completions.d/retrograde.fish"
    offered = run("fish", "--no-config", "-c", "source $argv[1]; complete -C 'retrograde report --red'", source)
    assert offered.stdout.split("\t")[0] == "--redact"
    run("zsh", "-n", prefix / "share/zsh/vendor-completions/_retrograde")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_recorder_works_when_installed_by_pip(source, program, tmp_path):
    pip = [sys.executable, "-m", "pip", "--no-cache-dir"]
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    checkout = tmp_path / "checkout"
    shutil.copytree(ROOT / "app/recorder", checkout / "app/recorder")
    if source == "wheel":
        run(*pip, "wheel", *offline, "--wheel-dir", tmp_path, checkout / "app/recorder")
        (requirement,) = tmp_path.glob("retrograde-*-py3-none-any.whl")
        assert requirement.name.split("-")[1] == run(program, "--version").stdout.split()[1]
    else:
        for arguments in (["init"], ["add", "."], ["commit", "-m", "Recorder"]):
            run("git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *arguments, cwd=checkout)
        requirement = f"git+{checkout.as_uri()}#subdirectory=app/recorder"
    run(*pip, "install", *offline, "--target", tmp_path / "site", requirement)
    shutil.rmtree(checkout)

    (tmp_path / "train.py").write_text(SCRIPT)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    run(
        sys.executable,
        "-m",
        "retrograde",
        "record",
        "-o",
        "run.rgz",
        "train.py",
        cwd=tmp_path,
        env=environment,
        status=1,
    )
    checked = run(program, "check", "--json", tmp_path / "run.rgz", status=1)
    assert cause_in(checked.stdout) == ("saved-tensor-modified", 4)
