"""Writes the file while the run goes on, from a thread of its own, so that no way of ending loses it."""

from __future__ import annotations

import _thread
import hashlib
import itertools
import os
import shutil
import sys
import threading
import time
from pathlib import Path
from typing import Any

from ..output.archive import Entry, manifest_entry, values_entry
from ..output.growing_archive import GrowingArchive
from ..state.recorder import Recorder
from ..version import UNFINISHED_FORMAT_VERSION
from .contents import Contents

# The pauses between writes begin short and grow. Encoding holds the interpreter's lock, so they also grow with its cost.
_FIRST_PAUSE = 0.25
_USUAL_PAUSE = 2.0
_LONGEST_PAUSE = 5.0
_PAUSE_PER_COST = 50
_QUIET_START = 2.0  # A script that fails at once leaves an older recording alone.


class Stream:
    def __init__(self, path: Path, recorder: Recorder, contents: Contents) -> None:
        self._recorder = recorder
        self._contents = contents
        self._archive = GrowingArchive(path)
        self._folder = os.path.dirname(os.path.realpath(path))
        self._main_thread = threading.get_ident()
        self._writing = threading.Lock()
        self._wake = threading.Event()
        self._is_stopped = False
        self._hurries_left = 8
        self._has_trained = False
        self._serials = itertools.count()
        self._forget_parts()
        # Not a threading.Thread, which the program could see and wait for.
        _thread.start_new_thread(self._run, ())

    def note_backward(self, is_incident: bool) -> None:
        """The first iteration and the first incidents are written at once."""
        if (is_incident or not self._has_trained) and self._hurries_left > 0:
            self._hurries_left -= 1
            self._wake.set()
        self._has_trained = True

    def write_last(self, ending: dict[str, Any]) -> None:
        """For a process that is about to be ended while its main thread is stuck."""
        self._write(ending)
        self._is_stopped = True

    def stop(self) -> None:
        self._is_stopped = True
        self._wake.set()
        with self._writing:
            self._archive.close()

    def _run(self) -> None:
        self._wake.wait(_QUIET_START)
        pause = _FIRST_PAUSE
        while not self._is_stopped:
            self._wake.clear()
            start = time.thread_time()
            self._write({"how": "unfinished"})
            affordable = _PAUSE_PER_COST * (time.thread_time() - start)
            pause = min(2 * pause, _USUAL_PAUSE) if self._has_trained else _FIRST_PAUSE
            self._wake.wait(min(max(pause, affordable), _LONGEST_PAUSE))

    def _write(self, ending: dict[str, Any]) -> None:
        with self._writing:
            try:
                if not self._is_stopped and self._contents.is_worth_a_file():
                    self._update(ending)
            except (OSError, MemoryError):
                self._archive.close()  # The disk may have room again later, and the last write says if it has not.
            except Exception:
                self._archive.close()
                self._recorder.note_problem()

    def _forget_parts(self) -> None:
        self._written: set[str] = set()
        self._value_parts: dict[str, set[str]] = {}
        self._ledger_parts: list[str] = []
        self._ledger_size = 0
        self._last_state: object = None

    def _update(self, ending: dict[str, Any]) -> None:
        recorder, contents = self._recorder, self._contents
        frame = sys._current_frames().get(self._main_thread)
        stack = None if frame is None else recorder.stacks.capture(frame)[0]
        del frame  # It would keep the program's tensors alive.
        contents.collect_ledger()
        current = recorder.segments.current
        job = recorder.job.count, recorder.job.stall()
        state = current.number, len(current.events), contents.ledger.size(), job, stack, ending
        if state == self._last_state and self._archive.is_open():
            return
        segments = recorder.segments.for_unfinished_file()
        events = []
        for cut, chunk in contents.encode(segments):
            if self._is_stopped:
                return
            name = f"events/{chunk.serial}-{hashlib.sha256(cut).hexdigest()[:8]}.jsonl"
            events.append(Entry(name, itertools.chain([cut], chunk.lines())))
        if any(segment.is_dropped for segment in segments):
            self._wake.set()  # It lost its events before they were read, so what follows it would make no sense.
            return
        known = recorder.ending.fields()
        regions = contents.regions()
        manifest = contents.manifest(segments, known if known["how"] != "finished" else {**ending, "stack": stack})
        # Filling the disk, even for a moment, could fail the program's own writes.
        if shutil.disk_usage(self._folder).free < 2 * sum(len(each.data) for each in contents.values().values()):
            return
        is_addition = self._archive.is_worth_adding_to()
        if not is_addition:
            self._forget_parts()
        entries = [*events, *regions, *contents.sources(), *self._new_values(), *self._new_ledger()]
        parts = {
            "events.jsonl": [entry.name for entry in events],
            "values.safetensors": list(self._value_parts),
            "ledger.jsonl": self._ledger_parts,
        }
        names = {*(entry.name for entry in entries), *self._value_parts, *self._ledger_parts}
        entries = [entry for entry in entries if entry.name not in self._written]
        entries.append(manifest_entry({**manifest, "version": UNFINISHED_FORMAT_VERSION, "parts": parts}))
        if is_addition:
            self._archive.add(entries, keeping=names)
        else:
            self._archive.rewrite(entries)
        self._written, self._last_state = names, state

    def _new_values(self) -> list[Entry]:
        values = self._contents.values()
        # A part that is mostly out of use goes, and what is still needed of it is written again.
        self._value_parts = {
            name: keys for name, keys in self._value_parts.items() if 2 * len(keys & values.keys()) >= len(keys)
        }
        written = set().union(*self._value_parts.values())
        new = {key: stored for key, stored in values.items() if key not in written}
        if not new:
            return []
        name = f"values/{next(self._serials)}.safetensors"
        self._value_parts[name] = set(new)
        return [values_entry(name, new)]

    def _new_ledger(self) -> list[Entry]:
        ledger = self._contents.ledger
        start, self._ledger_size = self._ledger_size, ledger.size()
        if start == self._ledger_size:
            return []
        self._ledger_parts.append(f"ledger/{next(self._serials)}.jsonl")
        return [Entry(self._ledger_parts[-1], ledger.read(start))]
