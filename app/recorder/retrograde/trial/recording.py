"""Records one process of a trial, and ends it once it has run enough iterations."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import random
import sys
import time
from collections.abc import Callable
from typing import Any

from ..options import DEFAULT_VALUES, parse_size
from ..session import Recording
from ..source.imports import ImportWatcher
from .settings import Settings

_SECONDS_BETWEEN_REPORTS = 0.5


class TrialRecording(Recording):
    def __init__(self, settings: Settings) -> None:
        path = os.path.join(settings.folder, "recordings", f"run.{os.getpid()}.rgz")
        values = parse_size(DEFAULT_VALUES) if settings.values is None else settings.values
        super().__init__(path, values=values, eager=settings.eager, own=settings.own)
        self._options = dataclasses.replace(self._options, is_trial=True)
        self._settings = settings
        self._process = os.getpid()
        self._depth = 0
        self._reported_at = 0.0
        self._ends_at: float | None = None
        rank = os.environ.get("RANK", "")
        self._seed = settings.seed + (int(rank) if rank.isdigit() else 0)
        # Each as soon as it can be, so that a seed of the program's own comes later.
        random.seed(self._seed)
        if "numpy.random" in sys.modules:
            self._seed_numpy()
        else:
            ImportWatcher("numpy.random", after=self._seed_numpy).install()

    def start(self, *, as_it_goes: bool = False) -> bool:
        sys.modules["torch"].manual_seed(self._seed)
        if not super().start(as_it_goes=as_it_goes):
            return False
        autograd = sys.modules["torch"].autograd
        for name in ("backward", "grad"):
            setattr(autograd, name, self._watched(getattr(autograd, name)))
        return True

    def _seed_numpy(self) -> None:
        sys.modules["numpy.random"].seed(self._seed)

    def _watched(self, original: Callable[..., Any]) -> Callable[..., Any]:
        """Just before a backward call the recorder is at rest, and the iterations before are whole."""

        @functools.wraps(original)
        def call(*args: Any, **options: Any) -> Any:
            if self._depth == 0 and os.getpid() == self._process:
                self._arrive()
            self._depth += 1
            try:
                return original(*args, **options)
            finally:
                self._depth -= 1

        return call

    def _arrive(self) -> None:
        if self._observation is None:
            return
        count, now = self._observation.recorder.iterations.count, time.monotonic()
        if now - self._reported_at > _SECONDS_BETWEEN_REPORTS:
            self._reported_at = now
            with open(os.path.join(self._settings.folder, "progress"), "w") as progress:
                progress.write(str(count))
        if self._settings.iterations is None or count <= self._settings.iterations:
            return
        if self._ends_at is None:
            # Ranks must all stop at the same call, so they cannot go by the clock.
            is_alone = self._observation.recorder.job.rank is None
            self._ends_at = now + (self._settings.extra_seconds if is_alone else 0)
        if now >= self._ends_at:
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(OSError, ValueError):
                    stream.flush()
            os._exit(0)  # The recorder's own, which writes the file.
