"""What a recording is asked to keep."""

from __future__ import annotations

import argparse
import re
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass

STARTED = time.monotonic()
DEFAULT_VALUES = "512MB"
_UNITS = {"b": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def parse_size(text: str) -> int:
    """The bytes in a size such as "64MB". A bare number is in bytes."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmg])i?b?|b)?", text.strip().lower())
    if match is None:
        raise ValueError(f"{text!r} is not a size: write it like 512MB, 2GB or 0")
    return int(float(match[1]) * _UNITS[match[2] or "b"])


def parse_iterations(given: str | slice | None) -> slice | None:
    """A slice such as "300:310", or "none"."""
    if isinstance(given, str):
        text = given.strip().lower()
        match = re.fullmatch(r"(-?\d+)?:(-?\d+)?", "0:0" if text == "none" else text)
        if match is None:
            raise ValueError(f"{given!r} is not a range of iterations: write it like 300:310, 300:, :10 or none")
        return slice(*(None if bound is None else int(bound) for bound in match.groups()))
    if given is not None and (not isinstance(given, slice) or given.step not in (None, 1)):
        raise ValueError(f"{given!r} is not a range of iterations: give a slice without a step, or a string")
    return given


@dataclass(frozen=True)
class Options:
    values: int
    eager: bool = False
    own: Iterable[str] = ()
    iterations: slice | None = None
    is_module: bool = False  # The command names a module, as in `python -m`.
    is_trial: bool = False  # `fix` has started it, and records the programs that it starts by other means.

    def counts_from_end(self) -> bool:
        bounds = () if self.iterations is None else (self.iterations.start, self.iterations.stop)
        return any(bound is not None and bound < 0 for bound in bounds)

    def limit(self) -> range | None:
        """The iterations whose ops are recorded, as far as that is known before the run ends."""
        if self.iterations is None:
            return None
        start, stop = self.iterations.start or 0, self.iterations.stop
        return range(max(start, 0), sys.maxsize if stop is None or stop < 0 else stop)

    def limit_text(self) -> str | None:
        if self.iterations is None:
            return None
        bounds = self.iterations.start, self.iterations.stop
        return ":".join("" if bound is None else str(bound) for bound in bounds) if self.limit() else "none"


def add_recording_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", default="run.rgz", help="the recording to write (default: %(default)s)")
    parser.add_argument(
        "--values",
        default=DEFAULT_VALUES,
        metavar="SIZE",
        help="the budget for tensor values, such as 64MB, 2GB or 0 (default: %(default)s)",
    )
    parser.add_argument(
        "--iterations", metavar="A:B|none", help="record ops only in these iterations; the ledger covers all"
    )
    parser.add_argument(
        "--own", action="append", default=[], metavar="PACKAGE", help="count an installed package as your own code"
    )
    parser.add_argument("--eager", action="store_true", help="run torch.compile regions uncompiled, to look inside")
