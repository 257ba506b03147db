"""Reads and spoils recordings and other zip files."""

import json
import zipfile

from support.paths import ROOT

STORED = ROOT / "tests/recorder/version1.rgz"


def manifest_of(recording):
    with zipfile.ZipFile(recording) as archive:
        return json.loads(archive.read("manifest.json"))


def events_of(recording):
    with zipfile.ZipFile(recording) as archive:
        return [json.loads(line) for line in archive.read("events.jsonl").splitlines()]


def rewritten(path, entry, change, original=STORED):
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            content = change(source.read(name)) if name == entry else source.read(name)
            if content is not None:
                target.writestr(name, content)
    return path


def rewrite_zip(path, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            archive.writestr(name, change(name, data))
