"""Every report format, read back by a program of the kind that will open it."""

import importlib.metadata
import json
import re
import resource
import signal
import xml.etree.ElementTree as ET
from urllib.parse import unquote

import pytest
from report_text import OVERWRITE, checked_json, markdown_as_html, squeezed
from support.forked_runs import run_forked
from support.paths import ROOT

HOSTILE_NAME = "<b>a`b`c \"d\" 'e' &amp; %1 #2 |*f*| \\N é.py"
HOSTILE_COMMENT = '# </script><img src=x onerror=alert(1)> ``` "q" &lt; %2 ]]> --> |ñ| Ж'
HOSTILE_MESSAGE = "<i>no</i> `a` ``` \"q\" 'r' &gt; %3 {0} [x](y) *z* _u_ a_b __v__ @me $1$ \\n | ü </svg> \\"
HOSTILE = f"""\
import torch

class Größe(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        raise ValueError({HOSTILE_MESSAGE!r})

größe = torch.ones(2, requires_grad=True)
Größe.apply(größe).sum().backward()  {HOSTILE_COMMENT}
"""


@pytest.fixture(scope="module")
def overwrite(export):
    return export(OVERWRITE)


@pytest.fixture(scope="module")
def hostile(export):
    return export(HOSTILE, name=HOSTILE_NAME)


def project_of(reports):
    return reports["json"].parent / "secret folder"


@pytest.mark.parametrize("extension", ["html", "md", "pdf"])
def test_documents_tell_the_whole_story(extension, overwrite, read):
    report = checked_json(overwrite["json"])
    finding = report["findings"][0]
    assert finding["fixes"]
    expected = [
        finding["message"],
        *(step["label"] for step in finding["story"]),
        *(fix["summary"][1:] for fix in finding["fixes"]),
        *(event["description"] for event in finding["version_history"]["events"]),
        *(step["description"] for step in finding["steps"]),
        report["versions"]["Retrograde"],
        report["repro"].splitlines()[-1],
        "y[0] += 1",
    ]
    text = squeezed(read(overwrite[extension])).replace("`", "")
    assert [part for part in expected if squeezed(part).replace("`", "") not in text] == []


def test_json_extends_check(overwrite, run_retrograde):
    report = checked_json(overwrite["json"])
    checked = json.loads(run_retrograde("check", "--json", report["file"], cwd=project_of(overwrite), status=1).stdout)
    finding = report["findings"][0]
    assert checked["findings"][0].items() <= finding.items()

    events = finding["version_history"]["events"]
    history = [(event["kind"], event["version"], event["at"]["line"]) for event in events if event["kind"] != "aliased"]
    assert history == [("made", 0, 4), ("saved", 0, 4), ("written", 1, 6), ("written", 2, 6), ("read", 2, 7)]
    assert events[0]["values"] == "1.367, 2.718"
    runs = [(step["node"], step["gradient_norm"]) for step in finding["steps"] if step["node"]]
    assert runs == [
        ("SumBackward0", 1),
        ("MulBackward0", pytest.approx(2**0.5)),
        ("ExpBackward0", pytest.approx(98**0.5)),
    ]
    focus = finding["graph"]["nodes"][finding["graph"]["focus"]]
    assert (focus["name"], focus["state"], focus["saves"]) == ("ExpBackward0", "failed", ["result"])


def test_sarif_has_the_story_as_a_code_flow_and_a_fix_that_works(overwrite, run_retrograde, tmp_path):
    log = json.loads(overwrite["sarif"].read_text())
    assert log["version"] == "2.1.0"
    (run,) = log["runs"]
    (result,) = run["results"]
    assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"] == "saved-tensor-modified"
    assert result["locations"][0]["physicalLocation"]["region"]["startLine"] == 6
    flow = [step["location"] for step in result["codeFlows"][0]["threadFlows"][0]["locations"]]
    story = checked_json(overwrite["json"])["findings"][0]["story"]
    assert [(step["message"]["text"], step["physicalLocation"]["region"]["startLine"]) for step in flow] == [
        (step["label"], step["at"]["line"]) for step in story
    ]

    for fix in result["fixes"]:
        (replacement,) = fix["artifactChanges"][0]["replacements"]
        lines = OVERWRITE.splitlines(keepends=True)
        region = replacement["deletedRegion"]
        lines[region["startLine"] - 1 : region["endLine"] - 1] = [replacement["insertedContent"]["text"]]
        (tmp_path / "fixed.py").write_text("".join(lines))
        run_retrograde("check", tmp_path / "fixed.py", status=0)


def test_a_sarif_fingerprint_follows_its_line_when_that_moves(run_retrograde, tmp_path):
    def fingerprint(prologue, write):
        source = f"import torch\n{prologue}y = torch.ones(2, requires_grad=True).exp()\n{write}\ny.sum().backward()\n"
        (tmp_path / "model.py").write_text(source)
        run_retrograde("report", "-o", "report.sarif", "model.py", cwd=tmp_path, status=0)
        (result,) = json.loads((tmp_path / "report.sarif").read_text())["runs"][0]["results"]
        return result["partialFingerprints"]["primaryLocationLineHash"]

    assert fingerprint("", "y.add_(1)") == fingerprint("\n\n", "y.add_(1)") != fingerprint("", "y.mul_(2)")


def test_sarif_describes_every_kind(overwrite):
    rules = json.loads(overwrite["sarif"].read_text())["runs"][0]["tool"]["driver"]["rules"]
    assert len({rule["id"] for rule in rules}) == len(rules) > 20
    for rule in rules:
        assert all(rule[part]["text"] for part in ("shortDescription", "fullDescription", "help")), rule["id"]


def test_pictures_mark_the_failing_node(overwrite, read):
    assert "ExpBackward0 (failed)" in read(overwrite["dot"])
    words = read(overwrite["svg"]).split()
    assert "ExpBackward0" in words
    assert words.count("failed") == 2, "once in the legend, and once on the node"
    png = overwrite["png"].read_bytes()
    svg = ET.parse(overwrite["svg"]).getroot()
    assert png.startswith(b"\x89PNG")
    assert int.from_bytes(png[16:20], "big") == 2 * int(svg.get("width"))


def test_page_loads_nothing_and_steps_pans_and_zooms(overwrite, browser):
    def boxes_that_are(state):
        return browser.evaluate(
            f"[...document.querySelectorAll('[data-state={state}]')].map(b => b.title.split('\\n')[0])"
        )

    def view():
        return browser.evaluate(
            "{const m = new DOMMatrix(document.querySelector('.sheet').style.transform); [m.a, m.e, m.f]}"
        )

    browser.open(overwrite["html"])
    assert boxes_that_are("failed") == ["ExpBackward0"]
    browser.click("[aria-label='Previous step']")
    assert (boxes_that_are("failed"), boxes_that_are("running")) == ([], ["MulBackward0"])
    browser.press("ArrowLeft")
    assert boxes_that_are("running") == ["SumBackward0"]
    browser.press("Home")
    assert "SumBackward0" in boxes_that_are("future")
    browser.press("End")
    assert boxes_that_are("failed") == ["ExpBackward0"]

    scale, x, y = view()
    browser.drag(".canvas", 40, -30)
    assert view() == pytest.approx([scale, x + 40, y - 30], abs=0.01)
    browser.click("[aria-label='Zoom in']")
    assert view()[0] == pytest.approx(scale * 1.25, abs=0.01)

    assert [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")] == [
        overwrite["html"].as_uri()
    ]
    assert browser.seen("Runtime.exceptionThrown") == browser.seen("Log.entryAdded") == []


@pytest.mark.parametrize("extension", ["html", "md", "pdf", "json"])
def test_hostile_text_stays_text_in_documents(extension, hostile, read):
    text = squeezed(read(hostile[extension]))
    for part in (HOSTILE_NAME, "ValueError", HOSTILE_MESSAGE, "GrößeBackward"):
        assert squeezed(part) in text
    assert extension == "json" or squeezed(HOSTILE_COMMENT) in text


@pytest.mark.parametrize("extension", ["svg", "dot"])
def test_hostile_text_stays_text_in_pictures(extension, hostile, read):
    text = squeezed(read(hostile[extension]))
    assert squeezed(HOSTILE_MESSAGE) in text
    assert "GrößeBackward" in text


def test_hostile_text_stays_text_in_sarif(hostile):
    (result,) = json.loads(hostile["sarif"].read_text())["runs"][0]["results"]
    uri = result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
    assert re.fullmatch(r"[\w.%~-]+", uri, re.ASCII) and unquote(uri) == HOSTILE_NAME
    assert HOSTILE_MESSAGE in re.sub(r"\\([][])", r"\1", result["message"]["text"]).format()


def test_hostile_text_makes_no_elements(hostile, browser):
    browser.open(hostile["html"])
    assert browser.evaluate("document.querySelectorAll('img, p i, h2 i, h1 b, td > b').length") == 0
    assert browser.evaluate("[document.scripts.length, document.querySelectorAll('svg').length]") == [1, 1]
    assert browser.evaluate("document.title").startswith(HOSTILE_NAME)
    assert browser.seen("Log.entryAdded") == []
    tags = set(re.findall(r"<(\w+)", markdown_as_html(hostile["md"])))
    assert tags <= set("h2 h3 h4 p pre code strong table thead tbody tr th td details summary".split())


def test_control_characters_and_huge_text(export, read):
    model = f"import torch\ns = '{'w' * 100_000}'; raise ValueError('\\x1b[0m\\x00 ' + 'long ' * 100000)\n"
    reports = export(model)
    for extension in ("html", "md", "pdf", "svg", "dot"):
        assert r"\x1b[0m\x00" in read(reports[extension]), extension
    assert "\x1b[0m\0" in checked_json(reports["json"])["findings"][0]["message"]
    assert reports["md"].stat().st_size < 20_000


def test_markdown_fits_an_issue(export):
    padding = "  # " + "é" * 200
    once = f"y = x.exp(){padding}\ny.add_(1){padding}\ny.sum().backward(){padding}\n"
    model = "import torch\nx = torch.ones(2, requires_grad=True)\n" + once * 40
    report = export(model, "--keep-going", formats=["md"])["md"]
    text = report.read_text()
    assert 50_000 < len(text.encode()) <= 65_536
    assert text.count("### Error") == 40
    assert markdown_as_html(report).splitlines()[-1].startswith("<p><em>Some sections are left out")


def test_pdf_loses_nothing_at_page_breaks(export, read):
    once = "y = x.exp()\n{}y.add_(1)\ny.sum().backward()\n"
    model = "import torch\nx = torch.ones(2, requires_grad=True)\n"
    model += "".join(once.format("y.detach()\n" * extra) for extra in range(10))
    text = read(export(model, "--keep-going", formats=["pdf"])["pdf"])
    assert text.count("\f") > 10
    headings = [
        "The graph and the steps of backward",
        "Version history",
        "The storage of y.",
        "The run and its versions",
    ]
    assert [text.count(heading) for heading in headings] == [10, 10, 10, 1]
    assert text.count("ExpBackward0 needs its result, saved") == 10


def test_a_long_run_gives_a_short_report(export):
    model = OVERWRITE.replace("loss = (y * 7).sum()", "z = y\nfor _ in range(3000):\n    z = z + 1\nloss = z.sum()")
    finding = checked_json(export(model, formats=["json"])["json"])["findings"][0]
    assert len(finding["steps"]) == 200 and len(finding["graph"]["nodes"]) <= 40
    assert sum(step["left_out_before"] for step in finding["steps"]) > 2800
    assert finding["steps"][-1]["node"] == "ExpBackward0"


@pytest.mark.parametrize("model", ["", "import torch\ny = torch.ones(2) + 1\n", OVERWRITE.replace("y[0] += 1", "")])
def test_a_clean_run_has_every_report(model, export, read):
    reports = export(model)
    assert checked_json(reports["json"])["findings"] == []
    assert checked_json(reports["json"])["coverage"] == {"complete": True, "gaps": []}
    (run,) = json.loads(reports["sarif"].read_text())["runs"]
    assert run["results"] == run["invocations"][0]["toolExecutionNotifications"] == []
    for extension in ("html", "md", "pdf", "svg", "dot"):
        assert "No problems found" in read(reports[extension])


def test_every_example_fits_the_schema(export):
    for example in json.loads((ROOT / "resources/examples/index.json").read_text())["examples"]:
        checked_json(export(ROOT / "resources/examples" / example["file"], formats=["json", "md"])["json"])


def test_a_recording_names_its_pytorch(export, read, tmp_path):
    (tmp_path / "train.py").write_text(OVERWRITE)
    assert run_forked("train.py", tmp_path, record=[]).status == 1
    reports = export(tmp_path / "run.rgz", "--redact", formats=["json", "md"])
    assert checked_json(reports["json"])["replay"]["agrees"]
    assert importlib.metadata.version("torch").split("+")[0] in read(reports["md"])
    assert str(tmp_path) not in reports["md"].read_text() + reports["json"].read_text()


def test_partition_summary_comes_when_asked_for(export, run_retrograde, read, overwrite):
    model = "import torch\nx = torch.ones(256, requires_grad=True)\n(x + 1).cos().cos().sum().backward()\n"
    reports = export(model, "--partition", formats=["json", "md"])
    report = checked_json(reports["json"])
    printed = run_retrograde("partition", "--json", report["file"], cwd=project_of(reports), status=0)
    assert report["partition"] == json.loads(printed.stdout)
    assert "Min-cut partition" in read(reports["md"])
    assert "partition" not in checked_json(overwrite["json"])
    failed = checked_json(export(OVERWRITE, "--partition", formats=["json", "md"])["json"])
    assert failed["partition"] is None and failed["remarks"]


def test_a_failed_write_leaves_the_old_file(run_retrograde, tmp_path):
    def allow_only_small_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    (tmp_path / "model.py").write_text(OVERWRITE)
    (tmp_path / "report.html").write_text("old")
    result = run_retrograde(
        "report", "model.py", "-o", "report.html", cwd=tmp_path, preexec_fn=allow_only_small_files, status=2
    )
    assert result.stderr.startswith("report.html: ")
    assert (tmp_path / "report.html").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.py", "report.html"]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["-o", "report.docx"], ".sarif"),
        (["-o", "missing/report.md"], "No such file"),
        (["-o", "graph.svg", "--finding", "2"], "1 finding"),
        ([], "--output"),
    ],
)
def test_unusable_arguments(arguments, reason, run_retrograde, tmp_path):
    (tmp_path / "model.py").write_text(OVERWRITE)
    assert reason in run_retrograde("report", "model.py", *arguments, cwd=tmp_path, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["model.py"]
