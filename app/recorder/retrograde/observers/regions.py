"""Records each call of a compiled region: which graphs it ran, and what it saved and wrote."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..pytorch.graphs import Graph
from ..pytorch.source_graph import Untraceable, is_wrapped_float, trace_source
from ..pytorch.switch import Tapping, is_recording, native
from ..source.stacks import Stack
from ..state.events import flatten
from ..state.recorder import Recorder
from ..state.regions import Capture, Instance, Region, Slot
from ..state.tracked import layout_of, version_of
from ..state.values import is_readable

_MAX_SOURCES = 8  # Tracing one costs about a millisecond an op, and a loop may have new sizes at every pass.
_MAX_DETAIL = 200


class _Running(threading.local):
    source: Graph | None = None  # That of the capture that is being called.


def _geometry(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return (tuple(value.shape), value.stride()) if value.layout is torch.strided else None
    return value if isinstance(value, (int, float)) else None


def _storage_of(tensor: Any) -> int | None:
    is_plain = isinstance(tensor, torch.Tensor) and is_readable(tensor)
    return tensor.untyped_storage()._cdata if is_plain else None


def _share_counter(one: torch.Tensor, other: torch.Tensor) -> bool:
    """PyTorch has no way to ask, so one counter is moved and put back."""
    version, others = version_of(one), version_of(other)
    if one is other or version is None or version != others:
        return one is other
    native._autograd._unsafe_set_version_counter((one,), (version + 1,))
    is_shared = version_of(other) != others
    native._autograd._unsafe_set_version_counter((one,), (version,))
    return is_shared


def _describe_slots(saved: list[Any], checked: int, given: Sequence[Any], results: Sequence[Any]) -> list[Slot]:
    owners = {_storage_of(each): ("output", each) for each in results}
    owners.update({_storage_of(each): ("input", each) for each in given})
    storages: dict[int, int] = {}
    slots = []
    for position, tensor in enumerate(saved):
        storage = _storage_of(tensor)
        role, owner = owners.get(storage, (None, tensor)) if storage else (None, tensor)
        size = tensor.untyped_storage().nbytes() if storage else tensor.numel() * tensor.element_size()
        number = storages.setdefault(storage or id(tensor), len(storages))
        slots.append(Slot(size, number, role, position < checked and _share_counter(tensor, owner)))
    return slots


class RegionObserver:
    def __init__(self, recorder: Recorder) -> None:
        # What stands in for Function.apply, where that is native.
        self.observed_apply: Callable[..., Any] | None = None
        self.on_clip: Callable[[Stack, set[int], float | None], None] = lambda _stack, _ids, _threshold: None
        self._recorder = recorder
        self._running = _Running()
        self._by_metadata: dict[int, Region] = {}

    def add(self, region: Region) -> None:
        region.capture.regions.append(region)
        self._by_metadata[id(region.metadata)] = region

    def run(self, capture: Capture, module: Any, compiled: Callable[[], Any], inputs: tuple[Any, ...]) -> Any:
        """Calls what the back end made of Dynamo's graph."""
        recorder = self._recorder
        if capture.clips and recorder.is_watching():
            with recorder.observing():
                outside = recorder.stacks.outside(recorder.here(), capture.root)
                for clip in capture.clips:
                    self.on_clip(recorder.stacks.joined(outside, clip.frames), clip.parameters, clip.threshold)
        if not recorder.active or not is_recording():
            return compiled()
        region = capture.regions[0] if len(capture.regions) == 1 else None
        if region is not None:
            builds_graph = region.backward is not None
        else:
            builds_graph = torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in inputs)
        source = None
        with recorder.observing():
            recorder.arrive()
            if builds_graph:
                recorder.iterations.begin_forward()
            recorder.emit(recorder.event("region", inputs=recorder.tensors.use_all(inputs)))
            source = self._source(capture, module, inputs) if region is not None else None
        outer, self._running.source = self._running.source, source
        try:
            result = compiled() if builds_graph else self._run_without_graph(region, compiled, inputs)
        finally:
            self._running.source = outer
        with recorder.observing():
            recorder.emit({"e": "region_end", "outputs": recorder.tensors.use_all(flatten(result))})
        return result

    def begin_function(self, function: Any, event: dict[str, Any], given: list[Any]) -> None:
        """For the event of a region that builds a graph, which is an autograd Function."""
        region = self._by_metadata.get(id(getattr(function, "metadata", None)))
        if region is None or len(given) != len(region.forward.inputs):
            return
        event["graphs"] = self._instance(region, event, given)
        event["given"] = self._copy_inputs(given)
        # PyTorch has already counted the writes that the graph is about to make.
        counted = region.metadata.mutated_graph_handled_indices_seen_by_autograd
        tensors = [(position, each) for position, each in enumerate(given) if isinstance(each, torch.Tensor)]
        event["versions"] = [None if position in counted else version_of(each) for position, each in tensors]

    def end_function(
        self, event: dict[str, Any], given: list[Any], context: Any, saved: list[Any], results: Any
    ) -> None:
        instance: Instance | None = event.get("graphs")
        if instance is None:
            return
        region = instance.region
        checked = len(saved)
        saved = [*saved, *getattr(context, "_tensors_no_vc_check", ())]
        if len(saved) != len(region.saved):
            return
        if instance.slots is None:
            instance.slots = _describe_slots(saved, checked, given, results)
        tensors = self._recorder.tensors
        wanted = [each if name in region.unknowable else None for name, each in zip(region.saved, saved)]
        if region.unknowable:
            event["drawn"] = [None if each is None else {"values": tensors.copies.of(each)} for each in wanted]
        self._describe_writes(event, given)

    def _source(self, capture: Capture, module: Any, inputs: tuple[Any, ...]) -> Graph | None:
        is_static = not capture.regions[0].is_dynamic
        floats = tuple(each.item() for each in inputs if is_wrapped_float(each))
        signature = floats if is_static else (*floats, *map(_geometry, inputs))
        if signature not in capture.sources and len(capture.sources) < _MAX_SOURCES and capture.obstacle is None:
            try:
                capture.sources[signature] = trace_source(module, inputs)
            except Untraceable as obstacle:
                capture.obstacle = str(obstacle)
            except Exception as error:
                capture.obstacle = f"{type(error).__name__}: {error}".partition("\n")[0][:_MAX_DETAIL]
        return capture.sources.get(signature)

    def _instance(self, region: Region, event: dict[str, Any], given: Sequence[Any]) -> Instance:
        recorder = self._recorder
        geometry = [_geometry(each) for each in given] if region.is_dynamic else []
        source = self._running.source
        key = event["stack"], event["module"], id(source), *geometry
        instance = region.instances.get(key)
        if instance is None:
            capture = region.capture
            ids = {site.module[0] for site in capture.sites.values() if site.module}
            instance = region.instances[key] = Instance(
                number=next(recorder.numbers),
                region=region,
                stack=recorder.stacks.outside(event["stack"], capture.root),
                symbols=region.forward.bind_symbols(geometry),
                source=source,
                modules=recorder.names.of_modules(ids, sys._getframe()),
                module=event["module"],
            )
        return instance

    def _run_without_graph(self, region: Region | None, compiled: Callable[[], Any], inputs: tuple[Any, ...]) -> Any:
        recorder = self._recorder
        tensors = recorder.tensors
        event: dict[str, Any] = {}
        with recorder.observing():
            event = recorder.event("function", name="CompiledFunction", inputs=tensors.use_all(inputs), compiled=True)
            versions = [version_of(each) for each in inputs if isinstance(each, torch.Tensor)]
            event.update(call=next(recorder.numbers), versions=versions, body=[])
            event["given"] = None if region is None else self._copy_inputs(inputs)
        with Tapping(False):
            result = compiled()
        with recorder.observing():
            results = flatten(result)
            # Otherwise PyTorch does some of the work outside the graph.
            if region is not None and (len(inputs), len(results)) == (len(region.forward.inputs), region.returns):
                event["graphs"] = self._instance(region, event, inputs)
                event["graphs"].slots = []
            is_new = [isinstance(each, torch.Tensor) and id(each) not in tensors.known for each in results]
            made = [each if new and not each.requires_grad else None for each, new in zip(results, is_new)]
            event["outputs"] = [None if each is None else self._describe(each, event) for each in made]
            self._describe_writes(event, inputs)
            recorder.emit(event)
        return result

    def _copy_inputs(self, given: Sequence[Any]) -> list[dict[str, Any] | None] | None:
        """The replay's own differ by rounding, which a region may amplify. Weights are too large, and near enough."""
        if not self._recorder.segments.current.copies_all:
            return None
        return [
            {"layout": layout_of(each), "values": self._recorder.copies.of(each)}
            if isinstance(each, torch.Tensor) and not isinstance(each, torch.nn.Parameter) and is_readable(each)
            else None
            for each in given
        ]

    def _describe_writes(self, event: dict[str, Any], given: Sequence[Any]) -> None:
        tensors = [each for each in given if isinstance(each, torch.Tensor)]
        changed = [each for each, version in zip(tensors, event["versions"]) if version_of(each) != version]
        event["written"] = [self._describe(each, event) for each in changed]
        for described in event["written"]:
            described["tensor"].note_write(self._recorder.segments.current)

    def _describe(self, tensor: torch.Tensor, event: dict[str, Any]) -> dict[str, Any]:
        tensors = self._recorder.tensors
        tracked = tensors.known.get(id(tensor)) or tensors.bind(tensor, event["stack"])
        return tensors.describe_with_values(tensor, tracked)
