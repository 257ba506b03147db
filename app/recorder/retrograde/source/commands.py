"""Reads the command line of a Python process."""

from __future__ import annotations

_FLAGS_WITH_VALUES = ("-W", "-X", "--check-hash-based-pycs")


def split_command_line(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Into the interpreter's own flags and the rest."""
    count = 0
    while count < len(arguments) and arguments[count].startswith("-") and arguments[count] not in ("-m", "-c", "-"):
        count += 2 if arguments[count] in _FLAGS_WITH_VALUES else 1
    return arguments[:count], arguments[count:]
