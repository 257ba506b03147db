"""Every report says what was not examined, and shows the line in an installed package."""

import json

import pytest
from report_text import checked_json, squeezed
from support.forked_runs import run_forked

TRANSFORMED = """\
import torch

x = torch.ones(3, requires_grad=True)
slope = torch.func.grad(lambda t: t.sin().sum())(torch.ones(3))
(x * slope).sum().backward()
"""

PACKAGE = """\
def fit(x):
    y = x.exp()
    y.add_(1)
    y.sum().backward()
"""


def recorded(folder, text, libraries=()):
    (folder / "train.py").write_text(text)
    run_forked("train.py", folder, record=[], libraries=libraries)
    return folder / "run.rgz"


@pytest.fixture(scope="module")
def with_gap(export, tmp_path_factory):
    return export(recorded(tmp_path_factory.mktemp("gap"), TRANSFORMED))


@pytest.fixture(scope="module")
def in_package(export, tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    (folder / "site-packages").mkdir()
    (folder / "site-packages/fitter.py").write_text(PACKAGE)
    script = "import torch, fitter\nfitter.fit(torch.ones(2, requires_grad=True))\n"
    return export(recorded(folder, script, [folder / "site-packages"]))


@pytest.mark.parametrize("extension", ["html", "md", "pdf", "json", "sarif", "svg", "dot"])
def test_a_gap_takes_the_place_of_no_problems_found(extension, with_gap, read):
    report = checked_json(with_gap["json"])
    assert report["findings"] == [] and not report["coverage"]["complete"]
    text = squeezed(read(with_gap[extension])).replace("`", "")
    assert squeezed(report["coverage"]["gaps"][0]).replace("`", "") in text
    assert squeezed("No problems found") not in text


def test_sarif_gives_a_gap_as_a_notification_at_its_line(with_gap):
    (run,) = json.loads(with_gap["sarif"].read_text())["runs"]
    notification = run["invocations"][0]["toolExecutionNotifications"][0]
    assert notification["descriptor"]["id"] == run["tool"]["driver"]["notifications"][0]["id"]
    assert notification["locations"][0]["physicalLocation"]["region"]["startLine"] == 4


@pytest.mark.parametrize("extension", ["html", "md", "pdf"])
def test_documents_quote_the_package_and_the_users_call(extension, in_package, read):
    text = squeezed(read(in_package[extension]))
    for part in ("calls into site-packages/fitter.py", "fitter.fit(torch.ones", "def fit(x):", "y.add_(1)"):
        assert squeezed(part) in text


def test_json_and_sarif_give_both_lines(in_package):
    finding = checked_json(in_package["json"])["findings"][0]
    assert (finding["caused_at"]["file"], finding["caused_at"]["line"]) == ("train.py", 2)
    assert {"file": "site-packages/fitter.py", "line": 3}.items() <= finding["caused_at"]["inner"].items()

    def place(location):
        physical = location["physicalLocation"]
        return physical["artifactLocation"]["uri"], physical["region"]["startLine"]

    (result,) = json.loads(in_package["sarif"].read_text())["runs"][0]["results"]
    assert place(result["locations"][0]) == ("train.py", 2)
    assert place(result["relatedLocations"][0]) == ("site-packages/fitter.py", 3)
    flow = [place(step["location"]) for step in result["codeFlows"][0]["threadFlows"][0]["locations"]]
    assert flow[0] == ("train.py", 2) and flow[-1] == ("site-packages/fitter.py", 4)
