"""Records an op that repeats an earlier one, with as little work as there can be. This is the hot path.

An op repeats another if it is called at the same place, with the same numbers, on tensors of the same layouts that were
made at the same places. Its results are checked against the template, and anything unusual goes to OpObserver.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from ..pytorch.schemas import OpSchema
from ..pytorch.switch import native
from ..state.events import Layout, OpEvent
from ..state.flags import is_finite_now, scan
from ..state.iterations import MAX_EVENTS_IN_SEGMENT
from ..state.novelty import site_of
from ..state.recorder import Recorder
from ..state.segment import Segment
from ..state.templates import Template
from ..state.tensors import read_grad_fn
from ..state.tracked import Tracked, layout_of
from .ops import OpObserver

Tensor = torch.Tensor
Parameter = torch.nn.Parameter
_get_frame = sys._getframe
_is_grad_enabled = native.is_grad_enabled
_is_inference_mode_enabled = native.is_inference_mode_enabled
_requires_grad = native.TensorBase.requires_grad.__get__
_CONSTANT_TYPES = frozenset({int, float, bool, str, type(None), torch.dtype, torch.memory_format})
_FULL_SIGHTINGS = 4  # Within one segment, an op is described in full this often.
_MAX_TEMPLATES = 50_000
_MAX_TEMPLATES_AT_A_PLACE = 2048


class RepeatObserver:
    """It needs the tap off and torch functions disabled."""

    def __init__(self, recorder: Recorder, ops: OpObserver) -> None:
        self._recorder = recorder
        self._ops = ops
        self._known = recorder.tensors.known
        self._numbers = recorder.tensors.numbers
        self._segments = recorder.segments
        self._iterations = recorder.iterations
        self._regions = recorder.shared_memory.regions
        self._raw_memory = recorder.raw_memory.thread
        self._templates: dict[tuple[Any, ...], Template] = {}
        self._forms: dict[tuple[Any, ...], int] = {}
        self._counts: dict[object, int] = {}

    def __call__(
        self, schema: OpSchema, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        recorder = self._recorder
        if not schema.can_repeat or recorder.thread.saved_hooks or self._raw_memory.exposed:
            return self._ops(schema, call, args, kwargs)
        key = template = first = None
        record: list[Any] = [None]
        try:
            parts = [schema, recorder.place(_get_frame(2)), _is_grad_enabled(), _is_inference_mode_enabled()]
            segment = self._segments.current
            for value in args:
                kind = type(value)
                if kind is Tensor or kind is Parameter:
                    tracked = self._known.get(id(value))
                    if tracked is None or tracked.ready is not segment:
                        break
                    if tracked.requires_grad is not _requires_grad(value):
                        break
                    if self._regions and recorder.shared_memory.holds(value):
                        break
                    first = first or tracked
                    parts += tracked.form or self._give_form(value, tracked), tracked.requires_grad
                    record += tracked.id, value._version
                elif kind in _CONSTANT_TYPES:
                    parts.append(value)
                elif kind is list and (not value or type(value[0]) is int):
                    parts.append(tuple(value))
                else:
                    break
            else:
                key = (*parts, *kwargs.items()) if kwargs else tuple(parts)
                template = self._templates.get(key)
        except Exception:  # An inference tensor has no version, for one.
            key = None
        if key is None or first is None:
            return self._ops(schema, call, args, kwargs)
        if template is None or not self._may_repeat(template, first, segment):
            result = self._ops(schema, call, args, kwargs)
            self._learn(key, template, segment)
            return result
        try:
            result = call(*args, **kwargs)
        except Exception as error:
            outcome = _Outcome(error)
        else:
            try:
                if self._record(template, record, first, result, segment):
                    return result
                return self._describe_after_all(schema, args, kwargs, result, first, record)
            except Exception:
                recorder.note_problem()
                return result
        return self._ops(schema, outcome.raise_it, args, kwargs)

    def _give_form(self, tensor: Tensor, tracked: Tracked) -> int:
        if tracked.is_exotic:
            raise ValueError("an exotic tensor has no form")
        tracked.form = self._form_of(tracked.origin, layout_of(tensor))
        return tracked.form

    def _form_of(self, origin: object, layout: Layout) -> int:
        """A number for where a tensor was made and for its layout, without the offset."""
        shape, strides, _, dtype, device = layout
        key = origin, shape, strides, dtype, device
        if key not in self._forms:
            if len(self._forms) >= _MAX_TEMPLATES:
                self._forms.clear()
            self._forms[key] = next(self._recorder.numbers)
        return self._forms[key]

    def _may_repeat(self, template: Template, first: Tracked, segment: Segment) -> bool:
        if template.segment_number == segment.number and template.sightings < _FULL_SIGHTINGS:
            return False
        # OpObserver notices when a phase begins or a segment is full.
        iterations = self._iterations
        if not iterations.is_building:
            if template.node_kind or (template.event.module and not iterations.is_evaluating):
                return False
        if len(segment.events) > MAX_EVENTS_IN_SEGMENT:
            return False
        if not template.is_in_place or first.is_temporary(segment):
            return True
        # Such as a parameter, or an optimizer's state.
        is_simple = first.source is None and not first.is_hidden and not template.node_kind
        if is_simple:
            first.note_write(segment)
        return is_simple

    def _record(self, template: Template, record: list[Any], first: Tracked, result: Any, segment: Segment) -> bool:
        """Changes nothing, and returns False, unless the results are as the template has them."""
        recorder = self._recorder
        model = template.event
        schema = model.schema
        results = result if template.has_many else (result,)
        if len(results) != len(template.outputs):
            return False
        is_scanned = schema.makes_values and not (schema.is_tame and segment.replay_finds_overflows)
        if is_scanned and model.mode != "grad":
            is_scanned = not recorder.copies.thread.in_optimizer
        for each, output in zip(results, template.outputs):
            if each.shape != output.shape or each.dtype is not output.dtype:
                return False
            if self._known.get(id(each)) is not (first if template.is_in_place else None):
                return False
            if is_scanned and output.is_cpu and not is_finite_now(each):
                return False
        node = read_grad_fn(results[0]) if template.node_kind else None
        if template.node_kind and type(node) is not template.node_kind:
            return False
        record[0] = template
        tracked = first
        for each, output in zip(results, template.outputs):
            if template.is_in_place:
                first.requires_grad = output.requires_grad
            else:
                tracked = self._known[id(each)] = Tracked(self._known, recorder, each, next(self._numbers), model.stack)
                tracked.form = output.form
                if schema.is_view:
                    tracked.view(first)
            record += tracked.id, each._version, each.storage_offset()
            if is_scanned and not output.is_cpu:
                scan(recorder.readings, each, _flag_later, segment, model, tracked.id, record[-2])
        record.append(0 if node is None else recorder.mark(node, model.stack, tracked))
        recorder.emit(tuple(record))
        return True

    def _describe_after_all(
        self, schema: OpSchema, args: Any, kwargs: dict[str, Any], result: Any, first: Tracked, record: list[Any]
    ) -> Any:
        if schema.written:
            first.requires_grad = result.requires_grad  # Or the write would seem to have been made out of sight.
        self._ops(schema, _Outcome(result).give_it, args, kwargs)
        event = self._last_op(schema)
        if event is not None:
            event.versions = record[2::2]
        return result

    def _last_op(self, schema: OpSchema) -> OpEvent | None:
        events = self._recorder.block.events
        events = self._segments.current.events if events is None else events
        event = next((each for each in reversed(events) if type(each) is not int), None)
        return event if type(event) is OpEvent and event.schema is schema else None

    def _learn(self, key: tuple[Any, ...], template: Template | None, segment: Segment) -> None:
        if template is not None:
            template.sightings += 1
            return
        event = self._last_op(key[0])
        if event is None or event.stack is not key[1][0] or not _is_plain(event):
            return
        count = self._counts[event.stack] = self._counts.get(event.stack, 0) + 1
        if count <= _MAX_TEMPLATES_AT_A_PLACE and len(self._templates) < _MAX_TEMPLATES:
            forms = [self._form_of(event.stack, output.layout) for output in event.outputs if output]
            self._templates[key] = Template(event, site_of(event), segment.number, forms)


class _Outcome:
    """Gives OpObserver what a call has already given."""

    def __init__(self, outcome: Any) -> None:
        self._outcome = outcome

    def give_it(self, *_args: Any, **_kwargs: Any) -> Any:
        return self._outcome

    def raise_it(self, *_args: Any, **_kwargs: Any) -> Any:
        raise vars(self).pop("_outcome")  # An error that stayed here would be in a cycle with its own traceback.


def _is_plain(event: OpEvent) -> bool:
    if event.is_exotic or event.written or event.error or len(event.nodes or ()) > 1 or not event.outputs:
        return False
    if event.nodes and not (event.outputs[0] and event.outputs[0].node):
        return False
    if event.nodes and event.nodes[0].slots and len(set(event.tensors)) < len(event.tensors):
        return False  # In `x * x` it is not clear which argument a slot holds.
    if not event.schema.written and any(output and output.tracked in event.tensors for output in event.outputs):
        return False  # It has given back an argument.
    return all(output is not None and not output.non_finite and not output.values for output in event.outputs)


def _flag_later(flag: int, segment: Segment, model: OpEvent, number: int, version: int) -> None:
    segment.repeat_flags[number, version] = flag
    segment.non_finite.add((model.stack, flag))
    segment.revision += 1
