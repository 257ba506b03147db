"""Turns events into the JSON objects of the format. None of this is done by the thread that trains."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from typing import Any

import torch

from ..output.archive import StoredTensor
from ..source.files import Sources, function_name, is_user_file
from ..source.provenance import Provenance
from ..source.stacks import Frame, Stack
from ..state.events import Event, Layout, MadeNode, OpEvent, Output, flatten, nested
from ..state.flags import FLAG_NAMES
from ..state.names import ModuleName
from ..state.regions import Instance
from ..state.templates import Known
from ..state.tracked import Tracked
from ..state.values import Values

Json = dict[str, Any]

# What a block learns while it runs goes on its closing line.
_CLOSING_FIELDS = frozenset(
    "drawn error flags given gradients materialize node_gradients nodes order outputs reduced results "
    "return_stack returned saved written".split()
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


def constant(value: Any) -> Any:
    """An argument that is neither a tensor nor a list."""
    if type(value) in _ENUMS:
        return {_ENUMS[type(value)]: _name_of(value)}
    return _number(value) if isinstance(value, (int, float, complex, str)) else None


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


def _flag(flag: int) -> Json:
    return {"non_finite": True, str(FLAG_NAMES[flag]): True} if flag else {}


class Tables:
    """The files, frames and stacks that events refer to by number. They only grow."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._files: dict[str, int] = {}
        self._frames: dict[tuple[int, int], int] = {}
        self._stacks: dict[Stack, int] = {}
        self._rows: dict[str, list[Any]] = {"frames": [], "stacks": []}

    def stack(self, stack: Stack) -> int:
        if stack not in self._stacks:
            self._rows["stacks"].append([self._frame(frame) for frame in stack.frames])
            self._stacks[stack] = len(self._stacks)
        return self._stacks[stack]

    def fields(self) -> Json:
        texts = self.texts()
        files = []
        for path, number in self._files.items():
            entry = {"path": os.path.abspath(path) if os.path.exists(path) else path, "user": is_user_file(path)}
            name = f"sources/{number}.py"
            files.append({**entry, "source": name} if name in texts else entry)
        return {"files": files, **self._rows}

    def texts(self) -> dict[str, str]:
        """By the names of their entries."""
        return {f"sources/{n}.py": text for path, n in self._files.items() if (text := self._sources.get(path))}

    def _frame(self, frame: Frame) -> int:
        key = id(frame.code), frame.offset
        if key not in self._frames:
            path = frame.code.co_filename
            file = self._files.setdefault(path, len(self._files))
            fields = {"file": file, "function": function_name(frame.code), **frame.position()._asdict()}
            fields["assigns"] = frame.assigned_name() if is_user_file(path) else None
            self._rows["frames"].append({key: value for key, value in fields.items() if value is not None})
            self._frames[key] = len(self._frames)
        return self._frames[key]


class Encoder:
    """Encodes one segment, and collects what its events refer to."""

    def __init__(self, tables: Tables, provenance: Provenance, last_dropped: int = -1, last_lossy: int = -1) -> None:
        self._stack = tables.stack
        self._provenance = provenance
        # The numbers of the last earlier segments that the file lacks, and that it lacks or has without all values.
        self._last_dropped = last_dropped
        self._last_lossy = last_lossy
        self.values: dict[str, StoredTensor] = {}
        self.tensors: set[Tracked] = set()  # Those that have a name, or may yet get one.
        self.modules: dict[ModuleName, str] = {}
        self.regions: set[Instance] = set()
        self.awaits_values = False

    def events(self, events: list[Event], repeat_flags: dict[tuple[int, int], int]) -> Iterator[Json]:
        deaths: list[int] = []
        for event, is_end in nested(events):
            if type(event) is int:
                deaths.append(event)
                continue
            if deaths:
                yield self._deaths(deaths)
                deaths = []
            if type(event) is tuple:
                yield self._op(event[0].spell_out(event, repeat_flags))
            elif type(event) is OpEvent:
                yield self._op(event)
            elif "body" in event:
                event = self._with_reads(event) if "graphs" in event and not is_end else event
                fields = {k: v for k, v in list(event.items()) if (k in _CLOSING_FIELDS) == is_end and k != "body"}
                yield {"e": "end", **self.fields(fields)} if is_end else self.fields(fields)
            elif "used_in" in event:
                yield from self._declared_again(event)
            elif event["e"] is not None:
                yield self._simple(event)
        if deaths:
            yield self._deaths(deaths)

    def _with_reads(self, event: Json) -> Json:
        """A number that was read before a region is a constant of some of its ops."""
        instance: Instance = event["graphs"]
        reads = []
        for position, op in enumerate(instance.source.ops if instance.source and self._provenance.has_reads() else ()):
            numbers = [value for value in flatten(op.args) if type(value) is float]
            site = instance.region.capture.sites.get(op.site or "")
            if numbers and site:
                stack = Stack(instance.stack.frames + site.frames)
                reads += [[position, read] for read in self._provenance.sources_of(stack, numbers)]
        return {**event, "from": reads or None}

    def _declared_again(self, event: Json) -> Iterator[Json]:
        fields = dict(event)
        is_resumed = fields.pop("used_in") <= self._last_dropped
        gradient = fields.pop("held_grad", None)
        if fields.pop("valued_in") > self._last_lossy:
            fields["values"] = None  # The replay has computed them.
        fields.update(resumed=is_resumed or None, part=fields["part"] or None)
        if not is_resumed or gradient is None:
            yield self.fields(fields)
            return
        yield self.fields(gradient)
        yield self.fields({**fields, "grad": gradient["tensor"]})
        yield self._deaths([gradient["tensor"]])

    @staticmethod
    def _deaths(numbers: list[int]) -> Json:
        return {"e": "deaths", "tensors": numbers}

    def _simple(self, event: Json) -> Json:
        if event["e"] == "item":
            self._provenance.note_read(event["stack"], event["id"], event.get("value"))
        elif event.get("fresh") and not event["from"]:
            event = {**event, "from": self._provenance.sources_of(event["stack"], None) or None}
        return self.fields(event)

    def fields(self, fields: Json) -> Json:
        encoded: Json = {}
        for key, value in list(fields.items()):
            if type(value) is str:
                encoded[key] = value
            elif key == "non_finite":
                encoded.update(_flag(value))
            elif key == "flags":
                encoded.update({name: flags for name, flags in value().items() if flags is not None})
            elif key == "layout":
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
            return self._module(value)
        if isinstance(value, Values):
            return self._values(value)
        if isinstance(value, Instance):
            self.regions.add(value)
            return value.number
        if isinstance(value, dict):
            return self.fields(value)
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
            encoded["module"] = self._module(event.module)
        if schema.written:
            encoded["writes"] = schema.written
        if event.written:
            encoded["written"] = [self._output(output) for output in event.written]
        if schema.is_opaque and schema.keywords:
            encoded["keywords"] = schema.keywords
        if schema.is_view:
            encoded["view"] = True
        if event.is_exotic and not schema.only_changes_layout:
            encoded["exotic"] = True
        if event.nodes:
            encoded["nodes"] = [self._node(node) for node in event.nodes]
        if event.error is not None:
            encoded["error"] = self.fields(event.error)
        numbers = [value for value in flatten(event.args) if type(value) is float]
        if numbers and (reads := self._provenance.sources_of(event.stack, numbers)):
            encoded["from"] = reads
        return encoded

    def _argument(self, value: Any) -> Any:
        if isinstance(value, (Tracked, Known)):
            return {"tensor": self._tensor(value)}
        if isinstance(value, (list, tuple)):
            return [self._argument(item) for item in value]
        return constant(value)

    def _output(self, output: Output) -> Json:
        encoded = {"tensor": self._tensor(output.tracked), **_layout(output.layout)}
        values = output.values and self._values(output.values)
        optional = {"requires_grad": output.requires_grad, "node": output.node, "values": values}
        encoded.update({key: value for key, value in optional.items() if value}, **_flag(output.non_finite))
        if output.version is not None:
            encoded["version"] = output.version
        return encoded

    def _node(self, node: MadeNode) -> Json:
        encoded: Json = {"id": node.id, "name": node.kind.__name__}
        if node.edges is not None:
            encoded["edges"] = _edges(node.edges)
        if node.slots is not None:
            encoded["slots"] = [[name, tracked and tracked.id, version] for name, tracked, version in node.slots]
        return encoded

    def _tensor(self, tracked: Tracked | Known) -> int:
        if isinstance(tracked, Tracked) and (tracked.name is not None or tracked.is_alive()):
            self.tensors.add(tracked)
        return tracked.id

    def _module(self, module: ModuleName) -> str:
        return self.modules.setdefault(module, module.path)

    def _values(self, values: Values) -> str | None:
        snapshot = values.snapshot
        stored = None if snapshot is None else snapshot.stored
        if snapshot is None or stored is None:
            self.awaits_values = self.awaits_values or (snapshot is not None and snapshot.size > 0)
            return None
        self.values[snapshot.key] = stored
        return snapshot.key
