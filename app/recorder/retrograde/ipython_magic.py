"""`%%retrograde` records a cell, and shows the verdict and the graph under it."""

from __future__ import annotations

import argparse
import ast
import base64
import importlib
import shlex
from pathlib import Path
from typing import Any, NoReturn

from .options import add_recording_options
from .session import RecordingError, record
from .verdict import picture_of, verdict_of


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise importlib.import_module("IPython.core.error").UsageError(f"{self.prog}: {message}")


def _run(shell: Any, line: str, cell: str) -> Any:
    """Unlike a nested `run_cell`, it lets an error end the outer cell, and so stop "Run all"."""
    # The magic's own line stays, so that lines keep the numbers that the notebook shows.
    source = f"# %%retrograde {line}\n{shell.transform_cell(cell)}"
    name = shell.compile.cache(source, shell.execution_count)
    tree = shell.transform_ast(shell.compile.ast_parse(source, name))
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(shell.compile(tree, name, "exec"), shell.user_global_ns, shell.user_ns)
    if last is None:
        return None
    return eval(shell.compile(ast.Expression(last.value), name, "eval"), shell.user_global_ns, shell.user_ns)


def _show(shell: Any, recording: Path) -> None:
    print(verdict_of(recording), flush=True)
    if picture := picture_of(recording):
        hint = f"To see the graph: {shlex.join(['retrograde', str(recording)])}"
        shell.display_pub.publish({"image/png": base64.b64encode(picture).decode(), "text/plain": hint})


def register(shell: Any) -> None:
    parser = _Parser(prog="%%retrograde", add_help=False)
    add_recording_options(parser)

    def retrograde(line: str, cell: str) -> Any:
        """Records this cell, and shows the verdict and the graph.

        %%retrograde [-o FILE] [--values SIZE] [--iterations A:B] [--own PACKAGE] [--eager]
        """
        options = vars(parser.parse_args(shlex.split(line)))
        try:
            recording = record(options.pop("output"), **options)
            recording.require_writable()
            is_started = recording.start(as_it_goes=True)
        except (RecordingError, ValueError) as error:
            parser.error(str(error))
        failure = None
        try:
            return _run(shell, line, cell)
        except BaseException as error:
            failure = error
            raise
        finally:
            recording.note_end(failure, shell.user_ns)
            if is_started and recording.save():
                _show(shell, recording.path)

    shell.register_magic_function(retrograde, magic_kind="cell")
