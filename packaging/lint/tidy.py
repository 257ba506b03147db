"""Runs clang-tidy on the project's C++ files, skipping those that have passed before.

Usage: tidy.py BUILD_FOLDER [FILE...]

A pass is remembered in the user's cache folder, under a hash of all that decides the result: clang-tidy's version and
settings, the flags, and the file with every header that it reaches. Neither the checkout's path nor the build type
is part of it, so all the checkouts on a machine share one cache.

Nearly all of clang-tidy's time goes to library headers, so neighbouring files are parsed together, as one.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CLANG_TIDY = "clang-tidy-19"
ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "retrograde" / "tidy"
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)
# The other flags only steer code generation, and some are unknown to Clang.
KEPT_FLAGS = ("-D", "-U", "-I", "-W", "-std=", "-fPIC")
# GCC's own warning flags, what the empty moc files leave undefined, and libstdc++ 12's stable_sort.
FALSE_ALARMS = ("-Wno-unknown-warning-option", "-Wno-undefined-internal", "-Wno-deprecated-declarations")
# See core/analysis/fixes/CMakeLists.txt.
FOR_LIBDTL = ["-fdelayed-template-parsing", "-Wno-delayed-template-parsing-in-cxx20"]
DIAGNOSTIC = re.compile(r"^(.+?):\d+:\d+: error:", re.MULTILINE)
BATCH_SIZE = 12
BUILD_TYPE_FLAGS = ("-DNDEBUG", "-DQT_NO_DEBUG")
GCC_WARNINGS = ("-Wno-maybe-uninitialized", "-Wno-array-bounds", "-Wno-stringop-", "-Wno-mismatched-new-delete")


@functools.cache
def includes(file: Path) -> list[str]:
    return INCLUDE.findall(file.read_text(errors="replace"))


@functools.cache
def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


@functools.cache
def tools_version() -> str:
    commands = ([CLANG_TIDY, "--version"], ["g++", "-dumpfullversion"])
    return "".join(subprocess.check_output(command, text=True).splitlines()[0] for command in commands)


@dataclass
class Unit:
    """A source file and the flags to parse it with."""

    file: Path
    flags: list[str]

    @functools.cached_property
    def inputs(self) -> set[Path]:
        """The file, the project's headers that it reaches, and the library headers that those name."""
        folders = [Path(flag.removeprefix("-isystem").removeprefix("-I")) for flag in self.flags if is_folder(flag)]
        found, waiting = {self.file}, [self.file]
        while waiting:
            file = waiting.pop()
            for name in includes(file):
                places = (folder / name for folder in (file.parent, *folders, Path("/usr/include")))
                header = next((place for place in places if place.is_file()), None)
                if header and header not in found:
                    found.add(header)
                    if header.is_relative_to(ROOT):
                        waiting.append(header)
        return found

    def key(self, build: Path) -> str:
        settings = [folder / ".clang-tidy" for folder in self.file.parents if folder.is_relative_to(ROOT)]
        files = [*self.inputs, *filter(Path.is_file, settings)]
        lines = [tools_version(), " ".join(self.flags), *(f"{file} {digest(file)}" for file in files)]
        portable = (line.replace(str(build), "<build>").replace(str(ROOT), "<root>") for line in lines)
        return hashlib.sha256("\n".join(sorted(portable)).encode()).hexdigest()


def is_folder(flag: str) -> bool:
    return flag.startswith(("-I", "-isystem"))


def parsing_flags(command: str) -> list[str]:
    flags = []
    words = iter(shlex.split(command))
    for word in words:
        if word == "-isystem":
            flags.append(word + next(words))
        elif word.startswith(GCC_WARNINGS):
            continue
        elif word.startswith(KEPT_FLAGS) and word not in BUILD_TYPE_FLAGS and "_autogen" not in word:
            flags.append(word)
    return flags


def pretend_device_flags() -> list[str]:
    """It is built by the tests, against their PyTorch."""
    code = "from support.pretend_device import FLAGS; print(*FLAGS, sep='\\n')"
    command = [os.environ["RETROGRADE_TEST_PYTHON"], "-c", code]
    return subprocess.check_output(command, cwd=ROOT / "tests", text=True).splitlines()


def compiled_by(source: Path) -> list[Path]:
    """A unity source stands for the files that it includes."""
    files = map(Path, includes(source)) if source.parent.name == "Unity" else [source]
    return [file.resolve() for file in files]


def project_units(build: Path) -> list[Unit]:
    entries = json.loads((build / "compile_commands.json").read_text())
    commands = {file: entry["command"] for entry in entries for file in compiled_by(Path(entry["file"]))}
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.cpp"]
    files = [ROOT / name for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")]

    def flags_for(file: Path) -> list[str]:
        if file.is_relative_to(ROOT / "tests/devices"):
            return pretend_device_flags()
        return parsing_flags(command_for(file)) + (FOR_LIBDTL if "dtl/dtl.hpp" in includes(file) else [])

    def command_for(file: Path) -> str:
        # A file that this build leaves out is parsed as its nearest neighbour is.
        nearest = file if file in commands else max(sorted(commands), key=lambda c: len(os.path.commonpath([c, file])))
        return str(commands[nearest])

    return [Unit(file, flags_for(file)) for file in files if file.is_file()]


def select(units: list[Unit], paths: list[Path]) -> list[Unit]:
    """The units at or under the paths. A header that none of those reaches adds one unit that does."""
    chosen = [unit for unit in units if any(unit.file.is_relative_to(path) for path in paths)]
    for path in paths:
        if not path.exists():
            sys.exit(f"{path}: no such file")
        if path.suffix == ".h" and not any(path in unit.inputs for unit in chosen):
            users = [unit for unit in units if path in unit.inputs]
            chosen += sorted(users, key=lambda unit: unit.file.stem != path.stem)[:1]
    return chosen


def batches(units: list[Unit]) -> list[list[Unit]]:
    """Neighbouring files with the same flags, the largest batches first."""
    groups: dict[tuple[str, ...], list[Unit]] = {}
    for unit in units:
        groups.setdefault((str(unit.file.parent), *unit.flags), []).append(unit)
    cut = [group[at : at + BATCH_SIZE] for group in groups.values() for at in range(0, len(group), BATCH_SIZE)]
    return sorted(cut, key=len, reverse=True)


def run_tidy(batch: list[Unit]) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as scratch:
        # moc's output is not ours to check. Empty files in its place also mean that nothing has to be built first.
        for name in (name for unit in batch for name in includes(unit.file) if name.endswith(".moc")):
            (Path(scratch) / name).touch()
        joined = Path(scratch) / "batch.cpp"
        joined.write_text("".join(f'#include "{unit.file}" // NOLINT\n' for unit in batch))
        options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}", f"--header-filter=^{re.escape(str(ROOT))}/"]
        flags = [*batch[0].flags, f"-I{scratch}", *FALSE_ALARMS]
        command = [CLANG_TIDY, *options, str(joined), "--", *flags]
        return subprocess.run(command, capture_output=True, text=True, check=False)


def check(batch: list[Unit], build: Path) -> list[Unit]:
    """Returns the units that fail."""
    keys = [unit.key(build) for unit in batch]
    result = run_tidy(batch)
    if "clang-diagnostic-error" in result.stdout and len(batch) > 1:
        # Private names in two files can clash when the files are parsed as one.
        clashing = [unit for unit in batch if re.search(rf"{re.escape(str(unit.file))}:[\d:]+ error", result.stdout)]
        first = clashing if 0 < len(clashing) < len(batch) else batch[: len(batch) // 2]
        return check(first, build) + check([unit for unit in batch if unit not in first], build)
    failed = []
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        flagged = {Path(name) for name in DIAGNOSTIC.findall(result.stdout)}
        # A complaint in a file that no unit names, such as a library's inner header, could be anyone's.
        placed = flagged and flagged <= {file for unit in batch for file in unit.inputs}
        failed = [unit for unit in batch if not placed or unit.inputs & flagged]
    for unit, key in zip(batch, keys, strict=True):
        if unit not in failed:
            (CACHE / key).touch()
    return failed


def main(build_folder: str, *paths: str) -> int:
    build = Path(build_folder).resolve()
    units = project_units(build)
    if paths:
        units = select(units, [Path(path).resolve() for path in paths])
    CACHE.mkdir(parents=True, exist_ok=True)
    stale = [unit for unit in units if not (CACHE / unit.key(build)).exists()]
    print(f"clang-tidy: checking {len(stale)} files; {len(units) - len(stale)} have passed before", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failed = [unit for units in pool.map(lambda batch: check(batch, build), batches(stale)) for unit in units]
    for unit in failed:
        print(f"clang-tidy: {unit.file.relative_to(ROOT)} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
