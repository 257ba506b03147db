"""Whose a source file is (the user's, a package's, PyTorch's or the recorder's), and what it said when it was loaded."""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import importlib.util
import linecache
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable
from types import CodeType
from typing import Any

_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_RUNNER = _OWN_FOLDER + "runner.py"
_PACKAGE_FOLDERS = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
_RESUMED = re.compile(r"(?:torch_dynamo_resume_in_)+(.+?)(?:_at_\d+)+")
_adopted: list[str] = []  # The paths of the installed packages that count as the user's.


def is_own_file(path: str) -> bool:
    return path.startswith(_OWN_FOLDER)


def is_runner(code: CodeType) -> bool:
    return code.co_filename == _RUNNER


def function_name(code: CodeType) -> str:
    """What follows a graph break goes by the name of the function that it is part of."""
    resumed = _RESUMED.fullmatch(code.co_name)
    return resumed[1] if resumed else code.co_name


def _paths_of(package: str) -> list[str]:
    """How the paths of a package's files begin. Nothing is imported."""
    top, *rest = package.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    if spec.submodule_search_locations is None:
        return [spec.origin] if spec.origin and not rest else []
    places = [os.path.join(folder, *rest) for folder in spec.submodule_search_locations]
    return [path for place in places for path in (place + os.sep, place + ".py") if os.path.exists(path)]


def adopt_packages(packages: Iterable[str]) -> None:
    """Counts these installed packages, and no others, as the user's code. Raises ValueError for an unknown one."""
    paths = []
    for package in packages:
        found = _paths_of(package.replace("-", "_"))
        if not found:
            raise ValueError(f"{sys.executable} has no package {package!r}: give the name that it is imported by")
        paths += found
    _adopted[:] = paths
    is_user_file.cache_clear()


@functools.cache
def _pytorch_folders() -> tuple[str, ...]:
    return tuple(_paths_of("torch"))


def is_pytorch_file(path: str) -> bool:
    return path.startswith(_pytorch_folders())


def _is_installed(path: str) -> bool:
    return any(folder in path for folder in _PACKAGE_FOLDERS) or path.startswith(tuple(site.getsitepackages()))


@functools.cache
def is_platform_file(path: str) -> bool:
    """Whether it is part of PyTorch, Python or the recorder."""
    if path.startswith(("<frozen ", "<eval_with_key>", _OWN_FOLDER, *_pytorch_folders())):
        return True
    folders = (os.path.join(sysconfig.get_path(name), "") for name in ("stdlib", "scripts"))
    return path.startswith(tuple(folders)) and not _is_installed(path)


@functools.cache
def is_user_file(path: str) -> bool:
    return path.startswith(tuple(_adopted)) or not (is_platform_file(path) or _is_installed(path))


class Sources:
    """The text of source files as Python loaded them. A file may well be edited during a long run."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._unchecked: set[str] = set()  # Read later than Python did.
        self._path_stats: Any = None

    def get(self, path: str) -> str:
        return self._texts.get(path, "")

    def loaded(self, path: str, source: bytes) -> None:
        with contextlib.suppress(SyntaxError, ValueError, LookupError):
            self._texts[path] = importlib.util.decode_source(source)
            self._unchecked.discard(path)

    def watch_imports(self) -> None:
        """Reads each of the user's modules as it is imported, and now those that already are."""
        if self._path_stats is not None:
            return
        _pytorch_folders()  # This asks the import system, so it must not first happen inside an import.
        for module in list(sys.modules.values()):
            path = vars(module).get("__file__") if type(module) is type(sys) else None
            if isinstance(path, str) and path.endswith(".py") and path not in self._texts and is_user_file(path):
                self._read_late(path)
        loader: Any = importlib.machinery.SourceFileLoader
        original = self._path_stats = loader.path_stats

        # The loader asks this just before it compiles a file or takes its cached bytecode.
        def path_stats(loading: Any, path: str) -> Any:
            if self._path_stats is not None and is_user_file(path):
                with contextlib.suppress(OSError), open(path, "rb") as file:
                    self.loaded(path, file.read())
            return original(loading, path)

        loader.path_stats = self._replacement = path_stats

    def stop_watching(self) -> None:
        loader: Any = importlib.machinery.SourceFileLoader
        if self._path_stats is not None and loader.path_stats is self._replacement:
            loader.path_stats = self._path_stats
        self._path_stats = None

    def note_running(self, code: CodeType) -> None:
        """Makes sure of the text of code that appears in a stack. Text that cannot be this code's is not quoted."""
        path = code.co_filename
        if path not in self._texts and (is_user_file(path) or not is_platform_file(path)):
            self._read_late(path)
        if path in self._unchecked and not _starts_there(code, self._texts[path]):
            self._texts[path] = ""
            self._unchecked.remove(path)

    def _read_late(self, path: str) -> None:
        self._texts[path] = ""
        try:
            with open(path, "rb") as file:
                self.loaded(path, file.read())
            self._unchecked.add(path)
        except (OSError, ValueError):
            self._texts[path] = "".join(linecache.getlines(path))  # A notebook's cell.


@functools.lru_cache(maxsize=1024)
def _starts_there(code: CodeType, text: str) -> bool:
    if not code.co_name.isidentifier() or function_name(code) != code.co_name:
        return True
    lines = text.split("\n", code.co_firstlineno)
    line = lines[code.co_firstlineno - 1].lstrip() if len(lines) >= code.co_firstlineno else ""
    return line.startswith(("@", "def ", "async ", "class "))
