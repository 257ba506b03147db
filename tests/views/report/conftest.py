import html
import json
import os
import re

import pytest
from browser import Browser
from report_text import FORMATS, markdown_as_html, output_of, strings_in, svg_text

NO_DISPLAY = {**os.environ, "DISPLAY": "", "WAYLAND_DISPLAY": "", "QT_QPA_PLATFORM": "xcb"}


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture(scope="module")
def read(browser):
    """Gives the text that a report shows."""

    def text_of(path):
        if path.suffix == ".html":
            browser.open(path)
            return browser.evaluate("[...document.body.children].slice(0, -1).map(e => e.textContent).join()")
        return {
            ".md": lambda: html.unescape(re.sub(r"<[^>]*>", "", markdown_as_html(path))),
            ".json": lambda: strings_in(json.loads(path.read_text())),
            ".sarif": lambda: strings_in(json.loads(path.read_text())),
            ".pdf": lambda: output_of("pdftotext", "-raw", path, "-"),
            ".svg": lambda: svg_text(path.read_text()),
            ".dot": lambda: svg_text(output_of("dot", "-Tsvg", path)),
        }[path.suffix]()

    return text_of


@pytest.fixture(scope="module")
def export(run_retrograde, tmp_path_factory):
    """Writes reports of a file, or of source text, and gives their paths by format."""

    def write(model, *options, name="model.py", formats=FORMATS, cwd=None, home=None):
        folder = tmp_path_factory.mktemp("reports")
        if isinstance(model, str):
            (folder / "secret folder").mkdir()
            (folder / "secret folder" / name).write_text(model)
            model = folder / "secret folder" / name
        paths = {extension: folder / f"report.{extension}" for extension in formats}
        outputs = [f"--output={path}" for path in paths.values()]
        environment = {**NO_DISPLAY, "HOME": str(home)} if home else NO_DISPLAY
        run_retrograde("report", model, *outputs, *options, status=0, cwd=cwd, env=environment)
        return paths

    return write
