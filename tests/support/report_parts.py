"""Picks parts out of the JSON that `check` prints."""


def culprit_line(script):
    return next((n for n, line in enumerate(script.read_text().splitlines(), 1) if line.endswith("# culprit")), None)


def problems(report):
    return [finding for finding in report["findings"] if finding["severity"] != "note"]


def verdict(report):
    first = problems(report)[0]
    return first["kind"], first["caused_at"]["line"]
