"""Leads the libraries that open files in native code to the shadow."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ..source.imports import ImportWatcher
from .file_calls import FileCalls


class _Opener(NamedTuple):
    name: str
    position: int
    keyword: str
    writes: bool = False
    keeps_contents: bool = False


_OPENERS = {
    "torch": [
        _Opener("serialization._open_zipfile_writer", 0, "name_or_buffer", writes=True),
        _Opener("_C.ScriptModule.save", 1, "filename", writes=True),
        _Opener("_C.import_ir_module", 1, "filename"),
        _Opener("UntypedStorage.from_file", 0, "filename"),
    ],
    "safetensors": [_Opener("serialize_file", 1, "filename", writes=True), _Opener("safe_open", 0, "filename")],
    "sqlite3": [
        _Opener("connect", 0, "database", writes=True, keeps_contents=True),
        _Opener("dbapi2.connect", 0, "database", writes=True, keeps_contents=True),
    ],
}


def redirect_libraries(calls: FileCalls) -> None:
    for library in _OPENERS:
        redirect = functools.partial(_redirect, calls, library)
        if library in sys.modules:
            redirect()
        else:
            ImportWatcher(library, after=redirect).install()


def _redirect(calls: FileCalls, library: str) -> None:
    for opener in _OPENERS[library]:
        *owners, name = opener.name.split(".")
        owner: Any = sys.modules[library]
        for step in owners:
            owner = getattr(owner, step, None)
        if hasattr(owner, name):
            setattr(owner, name, _redirected(calls, opener, getattr(owner, name)))


def _redirected(calls: FileCalls, opener: _Opener, original: Callable[..., Any]) -> Callable[..., Any]:
    def translated(path: Any) -> Any:
        is_file = isinstance(path, (str, os.PathLike)) and path not in ("", ":memory:")
        if not is_file or os.fsdecode(path).startswith("file:"):
            return path
        return calls.for_native_code(path, writes=opener.writes, keeps_contents=opener.keeps_contents)

    def call(*args: Any, **options: Any) -> Any:
        arguments = list(args)
        if opener.position < len(arguments):
            arguments[opener.position] = translated(arguments[opener.position])
        elif opener.keyword in options:
            options[opener.keyword] = translated(options[opener.keyword])
        return original(*arguments, **options)

    return call
