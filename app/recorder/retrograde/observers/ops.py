"""Records one op: its arguments before the call, and its results and node after. This is the hot path."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..pytorch.nodes import Node, saved_tensors
from ..pytorch.schemas import OpSchema
from ..pytorch.switch import grad_mode
from ..source.stacks import Stack
from ..state.names import ModuleName
from ..state.recorder import Recorder
from ..state.tensors import Layout, Tracked, layout_of, read_grad_fn, version_of
from ..state.values import Values, is_non_finite, is_readable
from .backward import watch_gradients

Tensor = torch.Tensor


class Output(NamedTuple):
    tracked: Tracked
    layout: Layout
    version: int | None
    requires_grad: bool
    node: int
    non_finite: bool
    values: Values | None


class MadeNode(NamedTuple):
    id: int
    kind: type
    edges: list[tuple[int, type, int] | None]
    slots: list[tuple[str, Tracked | None, int | None]] | None  # None if they cannot be read.


class OpEvent:
    __slots__ = (
        *("args", "error", "is_exotic", "mode", "module", "nodes"),
        *("outputs", "schema", "stack", "versions", "written"),
    )

    def __init__(self, schema: OpSchema, stack: Stack, module: ModuleName | None) -> None:
        self.schema = schema
        self.stack = stack
        self.module = module
        self.mode = grad_mode()
        self.is_exotic = False
        self.args: list[Any] = []
        self.versions: list[int | None] = []
        self.outputs: list[Output | None] = []
        self.written: list[Output] | None = None  # Arguments that the op writes to and does not return.
        self.nodes: list[MadeNode] = []
        self.error: dict[str, Any] | None = None


def flatten(value: Any) -> list[Any]:
    if not isinstance(value, (tuple, list)):
        return [value]
    return [item for part in value for item in (part if isinstance(part, (tuple, list)) else (part,))]


def _identify_saved_outputs(event: OpEvent, node: Node, results: Any) -> None:
    """A saved output is another tensor object on the same memory."""
    slots = event.nodes[-1].slots
    outputs = [(each, output.tracked) for each, output in zip(results, event.outputs) if output and is_readable(each)]
    for index, (name, saved) in enumerate(saved_tensors(node, slots is None)):
        if slots and slots[index][1] is None and is_readable(saved) and saved.numel():
            same = (tracked for each, tracked in outputs if each.data_ptr() == saved.data_ptr())
            slots[index] = name, next(same, None), slots[index][2]


class OpObserver:
    """All methods need the tap off and torch functions disabled."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._tensors = recorder.tensors
        self._special: dict[str, Callable[[OpEvent, list[Any], Any], None]] = {
            "_local_scalar_dense": self._item,
            "detach_": self._detach_in_place,
        }

    def __call__(
        self, schema: OpSchema, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        recorder = self._recorder
        if schema.base in ("lift_fresh", "set_"):
            return self._adopt_memory(schema, call(*args, **kwargs))
        event = None
        try:
            values = schema.positional(args, kwargs)
            event, tensors = self._before(schema, values)
            shared = recorder.shared_memory.before_op(tensors) if recorder.shared_memory.regions else None
        except Exception:
            event = None
            recorder.note_problem()
        if event is None:
            return call(*args, **kwargs)
        try:
            result = call(*args, **kwargs)
        except Exception as error:
            event.error = recorder.failure(error)
            recorder.emit(event)
            raise
        try:
            self._special.get(schema.base, self._after)(event, values, result)
            if shared:
                recorder.shared_memory.after_op(shared, schema.may_write, bool(event.nodes) and not schema.is_view)
        except Exception:
            recorder.note_problem()
        return result

    def _before(self, schema: OpSchema, values: list[Any]) -> tuple[OpEvent, list[Tensor]]:
        recorder = self._recorder
        event = OpEvent(schema, *recorder.place(sys._getframe(3)))
        if recorder.step_is_over and event.mode == "grad" and schema.base not in ("_local_scalar_dense", "detach"):
            if any(isinstance(value, Tensor) and value.requires_grad for value in flatten(values)):
                recorder.begin_forward()
        recorder.limit_step()
        use = self._tensors.use
        tensors = []
        args = event.args = values.copy()
        for position, reads in schema.tensors:
            value = values[position]
            if isinstance(value, Tensor):
                tracked = args[position] = use(value, reads)
                event.is_exotic |= tracked.is_exotic
                tensors.append(value)
            elif type(value) is list:
                items = flatten(value)
                args[position] = [use(item, reads) if isinstance(item, Tensor) else None for item in items]
                event.is_exotic |= any(each.is_exotic for each in args[position] if each is not None)
                tensors += [item for item in items if isinstance(item, Tensor)]
        for position in schema.foreign:
            args[position] = None
        event.versions = [version_of(tensor) for tensor in tensors]
        return event, tensors

    def _after(self, event: OpEvent, values: list[Any], result: Any) -> None:
        schema = event.schema
        results = (result,) if isinstance(result, Tensor) else flatten(result)
        targets = flatten([values[position] for position in schema.written]) if schema.written else ()
        made: dict[Node, int] = {}
        event.outputs = [
            self._output(event, each, made, targets) if isinstance(each, Tensor) else None for each in results
        ]
        if targets:
            unreturned = [t for t in targets if isinstance(t, Tensor) and not any(t is each for each in results)]
            event.written = [self._output(event, tensor, made, targets) for tensor in unreturned]
        for node, number in made.items():
            event.nodes.append(self._describe_node(node, number))
            if schema.is_opaque or event.is_exotic:
                _identify_saved_outputs(event, node, results)
                node.register_hook(watch_gradients)
        if schema.is_uninitialised or schema.is_collective or schema.is_view:
            self._mark_unread(event)
        if schema.tensors or any(event.outputs):
            self._recorder.emit(event)

    def _output(self, event: OpEvent, tensor: Tensor, made: dict[Node, int], targets: Any) -> Output:
        recorder = self._recorder
        schema = event.schema
        tracked = self._tensors.known.get(id(tensor))
        is_fresh = tracked is None
        if tracked is None:
            tracked = self._tensors.bind(tensor, event.stack)
        else:
            tracked = self._tensors.use(tensor, False) if tracked.step is not recorder.steps.current else tracked
            tracked.requires_grad = tensor.requires_grad
            if targets:
                self._mark_written(tensor, tracked)
        event.is_exotic |= tracked.is_exotic
        number = 0
        # The grad_fn of a view that this op did not make or write may be stale, and reading that has effects.
        if tracked.requires_grad and event.mode == "grad" and (is_fresh or targets):
            node = read_grad_fn(tensor)
            if node is not None:
                number = made.get(node) or recorder.node_id(node)
                if not number:
                    number = made[node] = recorder.mark(node)
        layout = layout_of(tensor)
        values = None
        non_finite = False
        if schema.makes_values:
            # What an optimizer spoils shows in the next forward pass, and its tensors are too large to scan for nothing.
            non_finite = (event.mode == "grad" or not recorder.thread.in_optimizer) and is_non_finite(tensor)
            if schema.is_random or schema.is_opaque or event.is_exotic:
                values = self._tensors.copy_values(tensor, tracked if targets else None)
        return Output(tracked, layout, version_of(tensor), tracked.requires_grad, number, non_finite, values)

    def _describe_node(self, node: Node, number: int) -> MadeNode:
        recorder = self._recorder
        known = self._tensors.known
        under_hooks = recorder.thread.saved_hooks > 0
        slots = [(name, known.get(id(saved)), version_of(saved)) for name, saved in saved_tensors(node, under_hooks)]
        return MadeNode(number, type(node), recorder.edges_of(node), None if under_hooks else slots)

    def _mark_unread(self, event: OpEvent) -> None:
        schema = event.schema
        source = event.args[0] if event.args else None
        unread = isinstance(source, Tracked) and source.unread if schema.is_view else True
        for output in event.outputs if unread else ():
            if output is not None:
                output.tracked.unread = unread
        # A collective writes to its first argument, at some time after it has returned.
        if schema.is_collective and schema.base.endswith("_"):
            for tracked in flatten(source):
                if isinstance(tracked, Tracked):
                    tracked.unread = event.stack

    def _mark_written(self, tensor: Tensor, tracked: Tracked) -> None:
        if tracked.unread:
            tracked.unread = False
            base = self._tensors.known.get(id(tensor._base))
            if base is not None:
                base.unread = False

    def _item(self, event: OpEvent, _values: list[Any], result: Any) -> None:
        fields = {"stack": event.stack, "module": event.module, "tensor": event.args[0], "value": result}
        self._recorder.emit({"e": "item", "id": next(self._recorder.numbers), "how": "item", **fields})

    def _detach_in_place(self, event: OpEvent, _values: list[Any], _result: Any) -> None:
        tracked = event.args[0]
        # torch.tensor() ends with a detach_ that changes nothing.
        if tracked.requires_grad:
            tracked.requires_grad = False
            self._recorder.emit({"e": "detach_", "stack": event.stack, "module": event.module, "tensor": tracked})

    def _adopt_memory(self, schema: OpSchema, tensor: Tensor) -> Tensor:
        """The tensor has got its contents from outside the dispatcher: Python numbers, an array or a storage."""
        recorder = self._recorder
        with recorder.observing():
            if schema.base == "set_":
                self._tensors.forget(tensor)
                return tensor
            items = self._take_back_allocation(self._tensors.known.get(id(tensor)))
            stack, module = recorder.place(sys._getframe(2))
            tracked = self._tensors.declare_new(tensor, stack, module=module, mode=grad_mode(), **{"from": items})
            if tensor.is_cpu and not tensor.untyped_storage().resizable():
                recorder.shared_memory.watch(tensor, tracked, may_be_saved=False)
        return tensor

    def _take_back_allocation(self, tracked: Tracked | None) -> list[int]:
        """torch.tensor([a, b]) allocates, reads each element with item(), and fills. Returns the ids of those reads."""
        events = self._recorder.block.events
        events = self._recorder.steps.current.events if events is None else events
        items: list[int] = []
        for index in range(len(events) - 1, -1, -1) if tracked is not None and tracked.unread else ():
            event = events[index]
            if type(event) is OpEvent:
                if event.schema.is_uninitialised and event.outputs[0] and event.outputs[0].tracked is tracked:
                    del events[index]
                    return items[::-1]
                break
            if type(event) is dict and event["e"] == "item":
                items.append(event["id"])
        return []
