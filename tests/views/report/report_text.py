"""Reads reports back, with programs of the kind that will open them."""

import json
import subprocess
import xml.etree.ElementTree as ET

import jsonschema
from support.paths import ROOT

SCHEMA = json.loads((ROOT / "docs/report.schema.json").read_text())
FORMATS = "html md json sarif pdf svg png dot".split()

OVERWRITE = """\
import torch

x = torch.tensor([0.3125, 1.0], requires_grad=True)
y = x.exp()
loss = (y * 7).sum()
y[0] += 1
loss.backward()
"""


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=True, **options)
    assert result.stderr == ""
    return result.stdout


def squeezed(text):
    """Without white space, since pages wrap their lines."""
    return "".join(text.split())


def svg_text(svg):
    return " ".join(element.text or "" for element in ET.fromstring(svg).findall(".//{*}text"))


def strings_in(value):
    if isinstance(value, dict):
        value = list(value.values())
    return "\n".join(map(strings_in, value)) if isinstance(value, list) else str(value)


def markdown_as_html(path):
    extensions = ["-e", "table", "-e", "strikethrough", "-e", "autolink"]
    return output_of("cmark-gfm", "--unsafe", *extensions, path)


def checked_json(path):
    report = json.loads(path.read_text())
    jsonschema.validate(report, SCHEMA)
    return report
