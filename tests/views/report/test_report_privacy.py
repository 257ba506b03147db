"""What a report leaves out: the home folder always, and values and folders with --redact."""

import json

import pytest
from report_text import FORMATS, OVERWRITE, checked_json, squeezed
from support.archives import rewritten
from support.forked_runs import run_forked

READABLE = [extension for extension in FORMATS if extension != "png"]


def everything_in(report, read):
    return squeezed(read(report) + ("" if report.suffix == ".pdf" else report.read_text()))


def blamed_file(reports):
    return checked_json(reports["json"])["findings"][0]["caused_at"]["file"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """With a recording of a project whose source, patch and exception all name the home folder."""
    home = tmp_path_factory.mktemp("users") / "alice"
    project = home / "work/project"
    (project / "nets").mkdir(parents=True)
    (project / "nets/net.py").write_text(OVERWRITE.replace("+= 1", f"+= 1  # as in {home}/notes.txt"))
    (project / "train.py").write_text(
        "try:\n"
        "    import nets.net\n"
        "except RuntimeError:\n"
        "    import torch\n"
        f"    torch.ones(1) + 1\n"
        f"open({str(project / 'data/absent.csv')!r}, {str(home)!r} and 'r')\n"
    )
    assert run_forked(project / "train.py", project, f"--data={home}/data", record=[]).status == 1
    return home


@pytest.mark.parametrize("options", [[], ["--redact"]])
@pytest.mark.parametrize("file", ["run.rgz", "nets/net.py"])
def test_no_report_has_the_home_folder(file, options, home, export, read):
    reports = export(home / "work/project" / file, *options, home=home)
    for extension in READABLE:
        assert "alice" not in everything_in(reports[extension], read), extension
    assert "notes.txt" in reports["md"].read_text()


def test_paths_are_relative_to_the_project(home, export):
    reports = export(home / "work/project/run.rgz", formats=["json", "sarif", "md"], home=home)
    report = checked_json(reports["json"])
    assert report["file"] == "run.rgz"
    assert [finding["caused_at"]["file"] for finding in report["findings"]] == ["train.py", "nets/net.py"]
    assert "'data/absent.csv'" in report["findings"][0]["message"]
    results = json.loads(reports["sarif"].read_text())["runs"][0]["results"]
    assert results[1]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "nets/net.py"
    assert "# as in ~/notes.txt" in reports["md"].read_text()


def test_the_project_is_the_working_folder_or_a_repository(export, tmp_path):
    model = tmp_path / "repository/src/nets/net.py"
    model.parent.mkdir(parents=True)
    model.write_text(OVERWRITE)
    assert blamed_file(export(model, formats=["json"])) == "net.py"
    assert blamed_file(export(model, formats=["json"], cwd=tmp_path / "repository/src")) == "nets/net.py"
    # The folders above a home folder hold its name.
    assert blamed_file(export(model, formats=["json"], cwd=tmp_path, home=tmp_path / "repository")) == "net.py"
    (tmp_path / "repository/.git").mkdir()
    reports = export(model, formats=["json"])
    assert blamed_file(reports) == "src/nets/net.py"
    patch = checked_json(reports["json"])["findings"][0]["fixes"][0]["patch"]
    assert patch.startswith("--- a/src/nets/net.py\n+++ b/src/nets/net.py\n")


@pytest.mark.parametrize(
    ("moved_to", "shown"),
    [
        ("/home/bob/project/nets/net.py", "nets/net.py"),
        ("/home/bob/elsewhere/net.py", "~/elsewhere/net.py"),
        ("/home/bob/.venv/lib/python3.12/site-packages/nets/net.py", "site-packages/nets/net.py"),
        ("/opt/team/net.py", "/opt/team/net.py"),
    ],
)
def test_a_colleagues_recording_does_not_give_their_home_folder(moved_to, shown, home, export, tmp_path):
    def move(manifest):
        project = str(home / "work/project").encode()
        return manifest.replace(project + b"/nets/net.py", moved_to.encode()).replace(project, b"/home/bob/project")

    recording = rewritten(tmp_path / "run.rgz", "manifest.json", move, home / "work/project/run.rgz")
    reports = export(recording, formats=["json", "md", "sarif"])
    assert checked_json(reports["json"])["findings"][1]["caused_at"]["file"] == shown
    assert not any("bob" in report.read_text() for report in reports.values())


def test_sarif_offers_no_fix_that_would_damage_a_path(home, export):
    reports = export(home / "work/project/nets/net.py", formats=["sarif"], home=home)
    (result,) = json.loads(reports["sarif"].read_text())["runs"][0]["results"]
    assert result["properties"]["fixes"]
    assert "~/notes.txt" not in json.dumps(result.get("fixes"))


def test_redaction_leaves_out_values_and_folders(export, read):
    model = (
        OVERWRITE.replace("y = x.exp()", "y = x.exp()  # see /home/someone/notes.txt")
        + "raise ValueError(f'{y} {y[1].item()}')\n"
    )
    secrets = ["someone", "2.718", "2.366", "1.367", "9.899"]
    whole, redacted = export(model, "--keep-going"), export(model, "--keep-going", "--redact")
    found = "".join(whole[extension].read_text() for extension in ("md", "sarif"))
    assert [secret for secret in secrets if secret not in found] == []
    for extension in set(FORMATS) - {"png"}:
        text = read(redacted[extension]) + (
            "" if extension in ("pdf", "svg", "html") else redacted[extension].read_text()
        )
        assert [secret for secret in [*secrets, "secret folder", "secret%20folder"] if secret in text] == [], extension
    assert "secret" not in redacted["html"].read_text()
    assert checked_json(redacted["json"])["findings"][0]["caused_at"]["file"] == "model.py"
    assert "notes.txt" in read(redacted["md"])


def test_redaction_keeps_the_literals_of_quoted_code(export):
    model = OVERWRITE.replace("y[0] += 1", "y.mul_(0.25)")
    assert (
        "`y.mul_(0.25)`" in checked_json(export(model, "--redact", formats=["json"])["json"])["findings"][0]["message"]
    )


def test_redaction_leaves_out_the_figures_of_a_warning(export):
    model = (
        "import torch\n"
        "x = torch.tensor([3.0, 7.0], requires_grad=True)\n"
        "y = x * x\n"
        "x.data.mul_(x.data)\n"
        "y.sum().backward()\n"
    )
    whole, redacted = (
        checked_json(export(model, *options, formats=["json"])["json"])["findings"][0] for options in ([], ["--redact"])
    )
    assert whole["kind"] == "silent-mutation"
    assert "…" in " ".join([redacted["message"], *redacted["notes"]])
    assert "…" not in " ".join([whole["message"], *whole["notes"]])
