"""A trial sees its own changes to files as it would see real ones, and the real files stay as they were."""

import os
import subprocess
import sys

import pytest
from support.paths import PACKAGE

HOLD_BACK = """
import sys
from retrograde.trial.file_calls import FileCalls
from retrograde.trial.shadow import Shadow
FileCalls(Shadow(sys.argv[1] + "/files", ["/dev", "/proc", sys.argv[1]])).install()
"""
# Prints what each of a few hundred seeded calls gives, and all that it can see after each.
RANDOM_CALLS = """
import glob, os, pathlib, random, shutil, sys
generator = random.Random(int(sys.argv[2]))
def name():
    return "/".join(generator.choices("abc", k=generator.choice([1, 1, 2, 2, 3])))
def write(path, mode):
    with open(path, mode) as file:
        file.write(str(generator.random())[:5])
        return file.name
def move(source, target):
    return target.startswith(source + "/") or os.replace(source, target)
def from_inside(folder):
    home = os.getcwd()
    os.chdir(folder)
    try:
        return write("inner", "a"), os.path.relpath(os.getcwd(), home), sorted(os.listdir())
    finally:
        os.chdir(home)
CALLS = [
    lambda: write(name(), generator.choice(["w", "a", "x", "r+"])),
    lambda: write("link", "a"),
    lambda: pathlib.Path(name()).write_text("new"),
    lambda: pathlib.Path(name()).touch(),
    lambda: os.makedirs(name(), exist_ok=True),
    lambda: os.mkdir(name()),
    lambda: os.remove(name()),
    lambda: os.rmdir(name()),
    lambda: os.truncate(name(), 2),
    lambda: move(name(), name()),
    lambda: shutil.rmtree(name()),
    lambda: shutil.copy2(name(), name()),
    lambda: sorted(glob.glob("*/*")),
    lambda: from_inside(name()),
]
for _ in range(300):
    try:
        print(generator.choice(CALLS)())
    except OSError:
        print("refused")
    for folder, _, files in sorted(os.walk(".")):
        print(folder, [(each, open(f"{folder}/{each}").read()) for each in sorted(files) if each != "link"])
"""


def make_tree(folder):
    for path in ("a/a/a", "a/a/b", "a/b", "b/c", "c"):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(path)
    (folder / "kept").write_text("kept")
    (folder / "link").symlink_to("kept")
    return folder


def snapshot(folder):
    return {path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def run_python(code, folder, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(PACKAGE)}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("seed", range(12 if os.environ.get("RETROGRADE_FULL") else 2))
def test_the_shadow_acts_as_real_files_do(seed, tmp_path):
    real, held = make_tree(tmp_path / "real"), make_tree(tmp_path / "held")
    (tmp_path / "scratch").mkdir()
    before = snapshot(held)
    expected = run_python(RANDOM_CALLS, real, "", seed)
    seen = run_python(HOLD_BACK + RANDOM_CALLS, held, tmp_path / "scratch", seed)
    assert (expected.stderr, seen.stderr) == ("", "")
    assert seen.stdout.splitlines() == expected.stdout.splitlines()
    assert snapshot(held) == before


def test_without_a_fence_other_programs_do_not_start(tmp_path):
    code = (
        "import subprocess, sys\nfrom retrograde.trial.fence import refuse_other_programs\nrefuse_other_programs()\n"
        "subprocess.run([sys.executable, '-c', 'print(1)'], check=True)\nsubprocess.run(['touch', 'made'])"
    )
    result = run_python(code, tmp_path)
    assert result.stdout == "1\n" and "without Landlock" in result.stderr
    assert not (tmp_path / "made").exists()
