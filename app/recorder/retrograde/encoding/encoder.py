"""Turns the events that were kept into the JSON objects of the format. None of this costs time during the run."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from typing import Any

import torch

from ..observers.ops import MadeNode, OpEvent, Output, flatten
from ..output.archive import Contents
from ..source.provenance import Provenance
from ..source.stacks import Frame, Stack, is_user_file
from ..state.names import ModuleName
from ..state.recorder import Recorder
from ..state.steps import MAX_EVENTS, MAX_STEPS, Event
from ..state.tensors import Layout, Tracked
from ..state.values import Values

Json = dict[str, Any]

# What a block learns while it runs goes on its closing line.
_CLOSING_FIELDS = frozenset(
    "error gradients materialize node_gradients nodes non_finite order outputs reduced results return_stack "
    "returned saved written".split()
)
_ENUMS = {torch.dtype: "dtype", torch.layout: "layout", torch.memory_format: "memory_format", torch.device: "device"}
_INT64 = range(-(1 << 63), 1 << 63)


def _name_of(value: object) -> str:
    return str(value).removeprefix("torch.")


def _number(value: Any) -> Any:
    if isinstance(value, complex):
        return {"complex": [_number(value.real), _number(value.imag)]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return float(value) if isinstance(value, int) and value not in _INT64 else value


def _layout(layout: Layout) -> Json:
    shape, strides, offset, dtype, device = layout
    # The ragged dimension of a nested tensor is symbolic.
    fields: Json = {"shape": [size if type(size) is int else 1 for size in shape], "dtype": _name_of(dtype)}
    if strides is not None and all(type(stride) is int for stride in strides):
        fields["strides"] = strides
    if type(offset) is int and offset:
        fields["offset"] = offset
    if device.type != "cpu":
        fields["device"] = str(device)
    return fields


def _edges(edges: list[tuple[int, type, int] | None]) -> list[Any]:
    return [None if edge is None else [edge[0], edge[1].__name__, edge[2]] for edge in edges]


class Encoder:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._contents = Contents(failed_in_autograd=recorder.failed_in_autograd)
        self._provenance = Provenance(recorder.stacks.sources)
        self._files: dict[str, int] = {}
        self._frames: dict[Frame, int] = {}
        self._stacks: dict[Stack, int] = {}
        self._value_keys: dict[int, str] = {}
        self._tables: Json = {"files": [], "frames": [], "stacks": [], "names": {}, "parameters": {}}

    def contents(self) -> Contents:
        self._contents.events = self._all_events()
        return self._contents

    def _all_events(self) -> Iterator[Json]:
        recorder = self._recorder
        kept = recorder.steps.kept()
        expected = 0
        for step in kept:
            yield {"e": "cut", "step": step.number, "dropped": step.number - expected}
            expected = step.number + 1
            self._provenance.forget_old_reads()
            yield from self._events(list(step.events))
        self._contents.manifest = {
            "torch": str(torch.__version__),
            "ending": self._fields(recorder.ending),
            "steps": {"run": expected, "kept": len(kept), "cut_live_graph": recorder.steps.cut_live_graph},
            "caps": {"steps": MAX_STEPS, "events": MAX_EVENTS},
            "values": {"budget": recorder.budget.total, "exceeded": recorder.budget.exceeded},
            "problems": recorder.problems,
            **self._tables,
        }
        # Hooks and marks that outlive the recording refer to the recorder, and must not keep all this alive.
        for step in kept:
            step.events = []
            step.release_values()

    def _events(self, events: list[Event]) -> Iterator[Json]:
        deaths: list[int] = []
        for event in events:
            if type(event) is int:
                deaths.append(event)
                continue
            if deaths:
                yield self._deaths(deaths)
                deaths = []
            if type(event) is OpEvent:
                yield self._op(event)
            elif "body" in event:
                yield self._fields({k: v for k, v in event.items() if k not in _CLOSING_FIELDS and k != "body"})
                yield from self._events(event["body"])
                yield {"e": "end", **self._fields({k: v for k, v in event.items() if k in _CLOSING_FIELDS})}
            else:
                yield self._simple(event)
        if deaths:
            yield self._deaths(deaths)

    @staticmethod
    def _deaths(numbers: list[int]) -> Json:
        return {"e": "deaths", "tensors": [n for n in numbers if n > 0], "nodes": [-n for n in numbers if n < 0]}

    def _simple(self, event: Json) -> Json:
        if event["e"] == "item":
            self._provenance.note_read(event["stack"], event["id"], event.get("value"))
        elif event.get("fresh") and not event["from"]:
            event = {**event, "from": self._provenance.sources_of(event["stack"], None) or None}
        return self._fields(event)

    def _fields(self, fields: Json) -> Json:
        encoded: Json = {}
        for key, value in fields.items():
            if key == "layout":
                encoded.update(_layout(value))
            elif key == "edges":
                encoded[key] = _edges(value)
            elif key == "order":
                encoded[key] = [[number, kind.__name__] for number, kind in value]
            elif (plain := self._field(value)) is not None:
                encoded[key] = plain
        return encoded

    def _field(self, value: Any) -> Any:
        if isinstance(value, Tracked):
            return self._tensor(value)
        if isinstance(value, Stack):
            return self._stack(value)
        if isinstance(value, ModuleName):
            return value.path
        if isinstance(value, Values):
            return self._values(value)
        if isinstance(value, dict):
            return self._fields(value)
        if isinstance(value, (list, tuple)):
            return [self._field(item) for item in value]
        return _number(value)

    def _op(self, event: OpEvent) -> Json:
        schema = event.schema
        encoded: Json = {
            "e": "op",
            "op": schema.name,
            "stack": self._stack(event.stack),
            "mode": event.mode,
            "args": [self._argument(value) for value in event.args],
            "versions": event.versions,
            "outputs": [None if output is None else self._output(output) for output in event.outputs],
        }
        if not schema.tensors and "dtype" in schema.argument_names and event.outputs and event.outputs[0]:
            # The default type is a setting of the process, which the replay does not have.
            encoded["args"][schema.argument_names.index("dtype")] = self._argument(event.outputs[0].layout[3])
        if event.module is not None:
            encoded["module"] = event.module.path
        if schema.written:
            encoded["writes"] = schema.written
        if event.written:
            encoded["written"] = [self._output(output) for output in event.written]
        if schema.is_view:
            encoded["view"] = True
        if event.is_exotic and not schema.only_changes_layout:
            encoded["exotic"] = True
        if event.nodes:
            encoded["nodes"] = [self._node(node) for node in event.nodes]
        if event.error is not None:
            encoded["error"] = self._fields(event.error)
        numbers = [value for value in flatten(event.args) if type(value) is float]
        if numbers and (reads := self._provenance.sources_of(event.stack, numbers)):
            encoded["from"] = reads
        return encoded

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Tracked):
            return {"tensor": self._tensor(value)}
        if isinstance(value, (list, tuple)):
            return [self._argument(item) for item in value]
        if type(value) in _ENUMS:
            return {_ENUMS[type(value)]: _name_of(value)}
        return _number(value) if isinstance(value, (int, float, complex, str)) else None

    def _output(self, output: Output) -> Json:
        encoded = {"tensor": self._tensor(output.tracked), **_layout(output.layout)}
        values = output.values and self._values(output.values)
        optional = {"requires_grad": output.requires_grad, "node": output.node, "non_finite": output.non_finite}
        encoded.update({key: value for key, value in {**optional, "values": values}.items() if value})
        if output.version is not None:
            encoded["version"] = output.version
        return encoded

    def _node(self, node: MadeNode) -> Json:
        encoded = {"id": node.id, "name": node.kind.__name__, "edges": _edges(node.edges)}
        if node.slots is not None:
            encoded["slots"] = [[name, tracked and tracked.id, version] for name, tracked, version in node.slots]
        return encoded

    def _tensor(self, tracked: Tracked) -> int:
        if tracked.name is not None:
            self._tables["parameters" if tracked.is_parameter else "names"][str(tracked.id)] = tracked.name
        return tracked.id

    def _values(self, values: Values) -> str | None:
        snapshot = values.snapshot
        if snapshot is None:
            return None
        key = self._value_keys.setdefault(id(snapshot.stored), str(len(self._value_keys)))
        self._contents.values[key] = snapshot.stored
        return key

    def _stack(self, stack: Stack) -> int:
        if stack not in self._stacks:
            self._stacks[stack] = len(self._stacks)
            self._tables["stacks"].append([self._frame(frame) for frame in stack.frames])
        return self._stacks[stack]

    def _frame(self, frame: Frame) -> int:
        if frame not in self._frames:
            self._frames[frame] = len(self._frames)
            path = frame.code.co_filename
            fields = {"file": self._file(path), "function": frame.code.co_name, **frame.position()._asdict()}
            fields["assigns"] = frame.assigned_name() if is_user_file(path) else None
            self._tables["frames"].append({key: value for key, value in fields.items() if value is not None})
        return self._frames[frame]

    def _file(self, path: str) -> int:
        if path not in self._files:
            number = self._files[path] = len(self._files)
            entry: Json = {"path": os.path.abspath(path) if os.path.exists(path) else path, "user": is_user_file(path)}
            if text := self._recorder.stacks.sources.get(path):
                entry["source"] = f"sources/{number}.py"
                self._contents.sources[entry["source"]] = text
            self._tables["files"].append(entry)
        return self._files[path]
