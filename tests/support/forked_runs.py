"""Runs scripts in children of one process that has imported PyTorch, which takes seconds each time otherwise."""

import json
import multiprocessing
import os
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path

from support.paths import PACKAGE

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["torch", "torch._dynamo"])


@dataclass
class Outcome:
    output: str
    error: str | None


def _child(script, arguments, recorder_options, folder):
    import torch

    torch.set_num_threads(1)
    os.chdir(folder)
    log = os.open("output.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.excepthook = lambda *_: None
    multiprocessing.current_process()._config["daemon"] = False
    sys.path[:0] = [folder, str(PACKAGE)]
    error = None
    try:
        if recorder_options is None:
            sys.argv = [script, *arguments]
            runpy.run_path(script, run_name="__main__")
        else:
            from retrograde.cli import main

            sys.argv = ["retrograde", "record", "--quiet", *recorder_options, script, *arguments]
            main()
    except BaseException as raised:
        error = None if isinstance(raised, SystemExit) and not raised.code else f"{type(raised).__name__}: {raised}"
    Path("error.json").write_text(json.dumps(error))
    sys.stdout.flush()
    os._exit(0)


def run_forked(script, folder, *arguments, record=None):
    """`record` lists the recorder's options; None runs the script plainly. The recording is folder/run.rgz."""
    child = _context.Process(target=_child, args=(str(script), list(arguments), record, str(folder)))
    child.start()
    child.join()
    output = (folder / "output.txt").read_text()
    assert child.exitcode == 0, output
    return Outcome(output, json.loads((folder / "error.json").read_text()))
