"""The command line: `python -m retrograde record SCRIPT [ARG...]`."""

from __future__ import annotations

import argparse
import sys
from typing import NoReturn

from .options import add_recording_options, parse_iterations, parse_size
from .runner import prepare_run
from .session import Recording, RecordingError
from .version import VERSION

UNUSABLE_INPUT = 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m retrograde", description="Records a PyTorch run for Retrograde.")
    parser.add_argument("--version", action="version", version=f"retrograde {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True)
    record = commands.add_parser("record", help="run a script and write a recording of it")
    add_recording_options(record)
    record.add_argument("-m", "--module", action="store_true", help="SCRIPT names a module, as in python -m")
    record.add_argument("--quiet", action="store_true", help="do not say where the recording was written")
    record.add_argument("command_line", nargs=argparse.REMAINDER, metavar="SCRIPT [ARG...]")
    return parser


def main() -> NoReturn:
    parser = _parser()
    options = parser.parse_args()
    command_line = options.command_line[1:] if options.command_line[:1] == ["--"] else options.command_line
    if not command_line:
        parser.error("name the script to record")
    try:
        values, iterations = parse_size(options.values), parse_iterations(options.iterations)
    except ValueError as error:
        parser.error(str(error))
    try:
        recording = Recording(
            options.output, values=values, eager=options.eager, own=options.own, iterations=iterations
        )
        launch = prepare_run(recording, command_line, is_module=options.module, announce=not options.quiet)
    except RecordingError as error:
        print(f"retrograde: {error}", file=sys.stderr)
        sys.exit(UNUSABLE_INPUT)
    launch()
    sys.exit(0)
