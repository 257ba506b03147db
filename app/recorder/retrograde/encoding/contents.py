"""Puts together the entries of a file from the segments that are kept. Each is encoded once, unless it changes."""

from __future__ import annotations

import itertools
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..options import STARTED
from ..output.archive import Entry, StoredTensor, manifest_entry, to_json, values_entry
from ..output.family import Family
from ..output.spool import Spool
from ..source.provenance import Provenance, Reads
from ..state.recorder import Recorder
from ..state.regions import Instance
from ..state.segment import EndedHook, Segment
from ..state.segments import MAX_EVENTS, MAX_SEGMENTS
from .encoder import Encoder, Json, Tables
from .regions import encode_region


class Chunk:
    """A segment's lines, compressed, and what they refer to."""

    def __init__(self, serial: int, state: object, encoder: Encoder, lines: bytes, reads: Reads) -> None:
        self.serial = serial
        self._state = state
        self._encoder = encoder
        self._packed = zlib.compress(lines, 1)
        self.values = encoder.values
        self.tensors = encoder.tensors
        self.regions = encoder.regions
        self.reads = reads

    def is_current(self, state: object) -> bool:
        has_same_modules = all(module.path == path for module, path in self._encoder.modules.items())
        return state == self._state and has_same_modules and not self._encoder.awaits_values

    def lines(self) -> Iterator[bytes]:
        yield zlib.decompress(self._packed)


class Contents:
    """Only one thread at a time may use it, but that need not be the one that trains."""

    def __init__(
        self, recorder: Recorder, drain_ledger: Callable[[], list[Json]], spool: Spool, fixed: Json, family: Family
    ) -> None:
        self._family = family
        self._recorder = recorder
        self._drain_ledger = drain_ledger
        self._fixed = fixed  # The fields of the manifest that are known from the start.
        self._tables = Tables(recorder.stacks.sources)
        self._provenance = Provenance(recorder.stacks.sources)
        self._chunks: dict[Segment, Chunk] = {}
        self._regions: dict[Instance, bytes] = {}
        self._serials = itertools.count()
        self.ledger = spool

    def job(self) -> Json | None:
        """None for a process that runs alone."""
        return self._family.fields(self._recorder.job.rank, self._recorder.job.world_size)

    def is_worth_a_file(self) -> bool:
        """A child process may only be a helper, and a launcher runs no op."""
        recorder, job = self._recorder, self.job()
        if job is not None and (job["rank"] is not None or job["children"]):
            return True
        if self._family.is_child:
            return recorder.has_trained or recorder.ending.failed_in_autograd
        return recorder.has_ops()

    def encode(self, segments: list[Segment]) -> Iterator[tuple[bytes, Chunk]]:
        """For each segment, its `cut` event and the rest."""
        self._chunks = {segment: self._chunks[segment] for segment in segments if segment in self._chunks}
        skipped = sorted(set(self._recorder.segments.kept).difference(segments), key=lambda segment: -segment.number)
        last_dropped = last_lossy = previous = -1
        reads: Reads = {}
        for segment in segments:
            ended = list(segment.ended_before)
            while skipped and skipped[-1].number < segment.number:
                ended += skipped[-1].ended_before + skipped.pop().ended
            if segment.number > previous + 1:
                last_dropped = last_lossy = segment.number - 1
            chunk = self._chunk(segment, last_dropped, last_lossy, reads)
            yield to_json(_cut(segment, segment.number - previous - 1, ended)) + b"\n", chunk
            if segment.lacks_values or self._recorder.budget.evictions:
                last_lossy = segment.number
            previous, reads = segment.number, chunk.reads

    def collect_ledger(self) -> None:
        encoder = Encoder(self._tables, self._provenance)
        self.ledger.add(b"".join(_ledger_line(row, encoder) for row in self._drain_ledger()))

    def finished_entries(self, on_progress: Callable[[float], None]) -> Iterator[Entry]:
        segments = self._recorder.segments.kept
        total = sum(segment.size() + 1 for segment in segments)

        def lines() -> Iterator[bytes]:
            done = 0
            for segment, (cut, chunk) in zip(segments, self.encode(segments)):
                yield cut
                yield from chunk.lines()
                done += segment.size() + 1
                on_progress(0.8 * done / total)

        yield Entry("events.jsonl", lines())
        yield values_entry("values.safetensors", self.values())
        on_progress(0.9)
        self.collect_ledger()
        if self.ledger.size():
            yield Entry("ledger.jsonl", self.ledger.read())
        self._regions = {}  # Which buffers are donated is settled only by the first backward call.
        yield from self.regions()
        manifest = self.manifest(segments, self._recorder.ending.fields())
        yield from self.sources()
        yield manifest_entry(manifest)

    def values(self) -> dict[str, StoredTensor]:
        return {key: stored for chunk in self._chunks.values() for key, stored in chunk.values.items()}

    def regions(self) -> list[Entry]:
        """Ask before manifest(), which lists them and their stacks."""
        wanted = sorted({each for chunk in self._chunks.values() for each in chunk.regions}, key=lambda e: e.number)
        stacks = self._recorder.stacks
        self._regions = {
            each: self._regions.get(each) or to_json(encode_region(each, stacks, self._tables)) for each in wanted
        }
        return [Entry(f"regions/{each.number}.json", [text]) for each, text in self._regions.items()]

    def sources(self) -> list[Entry]:
        """Ask after manifest(), whose stacks may bring in more files."""
        return [Entry(name, [text.encode("utf-8", "replace")]) for name, text in self._tables.texts().items()]

    def manifest(self, segments: list[Segment], ending: Json) -> Json:
        recorder = self._recorder
        kept = recorder.segments
        unseen = [{"kind": key[0], "detail": key[1], "stack": stack} for key, stack in list(recorder.unseen.items())]
        repeating = [
            {"step": each.number, "iteration": each.last_iteration, "repeats": each.repeats, "last": each.last_repeat}
            for each in segments
            if each.repeats
        ]
        iterations = {"run": recorder.iterations.count, "kept": repeating, "unmatched": kept.unmatched}
        problems = ["the disk was full, and a part of the ledger is lost"] if self.ledger.has_lost_some else []
        fields = {
            **self._fixed,
            "seconds": round(time.monotonic() - STARTED, 2),
            "torch": str(torch.__version__),
            "ending": ending,
            "steps": {"run": kept.current.number + 1, "kept": len(segments), "cut_live_graph": kept.cut_live_graph},
            "iterations": {**self._fixed.get("iterations", {}), **iterations},
            "caps": {"steps": MAX_SEGMENTS, "events": MAX_EVENTS},
            "values": {"budget": recorder.budget.total, "exceeded": recorder.budget.exceeded},
            "unseen": unseen,
            "regions": [each.number for each in self._regions] or None,
            "compiler": [notice._asdict() for notice in list(recorder.notices)] or None,
            "problems": recorder.problems + problems,
            "job": (job := self.job()) and {**job, **recorder.job.fields()},
        }
        fields = Encoder(self._tables, self._provenance).fields(fields)
        names: dict[str, Json] = {"names": {}, "parameters": {}}
        tensors = {tracked for chunk in self._chunks.values() for tracked in chunk.tensors}
        tensors.update(*(list(segment.named) for segment in segments), list(recorder.tensors.known.values()))
        for tracked in tensors:
            if tracked.name is not None:
                names["parameters" if tracked.is_parameter else "names"][str(tracked.id)] = tracked.name
        in_order = {kind: dict(sorted(each.items(), key=lambda item: int(item[0]))) for kind, each in names.items()}
        return {**fields, **self._tables.fields(), **in_order, "modules": dict(recorder.names.classes)}

    def release(self) -> None:
        """Hooks and marks that outlive the recording refer to the recorder, and must not keep all this alive."""
        self._chunks, self._regions = {}, {}
        self.ledger.close()
        for segment in self._recorder.segments.kept:
            segment.drop()

    def _chunk(self, segment: Segment, last_dropped: int, last_lossy: int, reads: Reads) -> Chunk:
        state = segment.revision, len(segment.events), last_dropped, last_lossy, self._recorder.budget.evictions
        if segment not in self._chunks or not self._chunks[segment].is_current(state):
            self._provenance.start_from(reads)
            encoder = Encoder(self._tables, self._provenance, last_dropped, last_lossy)
            lines = b"".join(
                to_json(event) + b"\n" for event in encoder.events(list(segment.events), segment.repeat_flags)
            )
            self._chunks[segment] = Chunk(next(self._serials), state, encoder, lines, self._provenance.latest_reads())
        return self._chunks[segment]


def _cut(segment: Segment, dropped: int, ended: list[Any]) -> Json:
    cut: Json = {"e": "cut", "step": segment.number, "dropped": dropped}
    if segment.iteration is not None:
        cut["iteration"] = segment.iteration
    if dropped:
        cut["continues"] = True
        cut["gone"] = sorted({each.id for each in ended if type(each) is not EndedHook})
        cut["unhooked"] = sorted({each.id for each in ended if type(each) is EndedHook})
    return cut


def _ledger_line(row: Json, encoder: Encoder) -> bytes:
    try:
        return to_json(row) + b"\n"  # Most hold nothing but finite numbers.
    except (TypeError, ValueError):
        return to_json(encoder.fields(row)) + b"\n"
