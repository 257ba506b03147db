"""Has the child processes that may train record themselves. Those that only serve a training loop are left alone."""

from __future__ import annotations

import json
import multiprocessing.process
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from ..pytorch.patches import Patches
from ..source.commands import split_command_line
from ..state.recorder import Recorder

ENTRY = os.path.join(os.path.dirname(os.path.dirname(__file__)), "enter_child.py")
_HELPERS = ("torch.utils.data", "torch._inductor", "multiprocessing.managers")
_POOLS = ("multiprocessing.pool", "concurrent.futures")
_MAX_CHILDREN = 4096
# A child that is spawned has to find this package before it can unpickle anything of it.
_RECORDED_RUN = "__import__('runpy').run_path(entry)['recorded_run'](settings, process)"

# Given a name for a child, returns the settings from which it makes its recording.
Adopt = Callable[[str], dict[str, Any]]


class _RecordedRun:
    """Takes the place of a process's `run`, in a forked child as it is and in a spawned one through its pickle."""

    def __init__(self, settings: dict[str, Any], process: Any) -> None:
        self._names = {"entry": ENTRY, "settings": settings, "process": process}

    def __call__(self) -> None:
        eval(_RECORDED_RUN, self._names)()

    def __reduce__(self) -> tuple[Any, ...]:
        return eval, (_RECORDED_RUN, self._names)


class ChildObserver:
    def __init__(self, recorder: Recorder, patches: Patches, adopt: Adopt, adopts_workers: bool) -> None:
        self._recorder = recorder
        self._adopt = adopt
        self._count = 0
        patches.wrap(multiprocessing.process.BaseProcess, "start", self._start_process)
        if adopts_workers:
            patches.wrap(subprocess.Popen, "__init__", self._start_program)

    def _start_process(self, original: Callable[..., Any], process: Any) -> Any:
        home = getattr(getattr(process, "_target", None), "__module__", None) or type(process).__module__
        if home.startswith(_HELPERS) or not self._recorder.active:
            return original(process)
        if home.startswith(_POOLS) or "run" in vars(process) or self._count >= _MAX_CHILDREN:
            self._recorder.note_unseen("child_process")
            return original(process)
        process.run = _RecordedRun(self._adopt(f"process{self._count}"), process)
        self._count += 1
        try:
            return original(process)
        finally:
            del process.run

    def _start_program(self, original: Callable[..., None], popen: Any, /, *args: Any, **options: Any) -> None:
        """A launcher's worker is this Python, with a rank in its environment."""
        given = args[0] if args else options.get("args")
        environment = options.get("env") or {}
        rank = environment.get("RANK") or environment.get("LOCAL_RANK")
        is_worker = rank and any(environment.get(name) != os.environ.get(name) for name in ("RANK", "LOCAL_RANK"))
        if not (is_worker and self._recorder.active and isinstance(given, (list, tuple)) and _is_this_python(given[0])):
            return original(popen, *args, **options)
        flags, command = split_command_line([os.fsdecode(each) for each in given[1:]])
        if not command or command[0] in ("-c", "-"):
            return original(popen, *args, **options)
        options.pop("args", None)
        recorded = [given[0], *flags, ENTRY, json.dumps(self._adopt(f"rank{rank}")), *command]
        original(popen, recorded, *args[1:], **options)
        popen.args = given
        return None


def _is_this_python(program: Any) -> bool:
    found = shutil.which(os.fsdecode(program))
    return found is not None and os.path.realpath(found) == os.path.realpath(sys.executable)
