"""Records one op in full: its arguments before the call, and its results and node after."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from ..pytorch.nodes import Node, saved_tensors
from ..pytorch.schemas import OpSchema
from ..pytorch.switch import grad_mode
from ..state.events import MadeNode, OpEvent, Output, flatten
from ..state.flags import NAN, scan
from ..state.iterations import MAX_EVENTS_IN_SEGMENT
from ..state.recorder import Recorder
from ..state.segment import Segment
from ..state.tensors import LARGE, read_grad_fn
from ..state.tracked import Tracked, layout_of, version_of
from ..state.values import Values, has_own_dispatch, is_readable
from .node_runs import watch_gradients

Tensor = torch.Tensor
_BUILD_NO_GRAPH = ("_local_scalar_dense", "detach")
_MAX_SHOWN_BIRTHS = 3  # At one place. A mask's infinities are born again at every iteration.


def _identify_saved_outputs(event: OpEvent, node: Node, results: Any) -> None:
    """A saved output is another tensor object on the same memory."""
    slots = event.nodes[-1].slots if event.nodes else None
    outputs = [(each, output.tracked) for each, output in zip(results, event.outputs) if output and is_readable(each)]
    for index, (name, saved) in enumerate(saved_tensors(node, slots is None)):
        if slots and slots[index][1] is None and is_readable(saved) and saved.numel():
            same = (tracked for each, tracked in outputs if each.data_ptr() == saved.data_ptr())
            slots[index] = name, next(same, None), slots[index][2]


def _is_on_its_way(copy: Tensor, values: list[Any], non_blocking_at: int) -> bool:
    """A copy to the host that does not block holds anything at all until the program has waited for it."""
    if not values[non_blocking_at] or not copy.is_cpu:
        return False
    return any(isinstance(value, Tensor) and not value.is_cpu for value in values)


class OpObserver:
    """All methods need the tap off and torch functions disabled."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._tensors = recorder.tensors
        self._segments = recorder.segments
        self._iterations = recorder.iterations
        self._births: Counter[object] = Counter()
        self._hidden_writes: set[object] = set()
        self._special: dict[str, Callable[[OpEvent, list[Any], Any], None]] = {
            "_local_scalar_dense": self._item,
            "detach_": self._detach_in_place,
            "set_": self._share_memory,
        }

    def __call__(
        self, schema: OpSchema, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        recorder = self._recorder
        if schema.base in ("lift_fresh", "set_") and schema.name != "set_.source_Tensor":
            return self._adopt_memory(schema, call(*args, **kwargs))
        event = None
        try:
            values = schema.positional(args, kwargs)
            if recorder.raw_memory.thread.exposed:
                recorder.raw_memory.before_op(schema, flatten(values))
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
        stack, module = recorder.place(sys._getframe(3))
        args = values.copy()
        event = OpEvent(schema, stack, module, grad_mode(), args)
        if not self._iterations.is_building and (event.mode == "grad" or module is not None):
            self._notice_phase(event, values)
        if len(self._segments.current.events) > MAX_EVENTS_IN_SEGMENT:
            self._iterations.cut()
        use = self._tensors.use
        tensors = []
        identities = event.tensors
        for position, reads in schema.tensors:
            value = values[position]
            if isinstance(value, Tensor):
                tracked = args[position] = use(value, reads)
                identities.append(tracked)
                tensors.append(value)
            elif type(value) is list:
                items = flatten(value)
                args[position] = [use(item, reads) if isinstance(item, Tensor) else None for item in items]
                identities += [each for each in args[position] if each is not None]
                tensors += [item for item in items if isinstance(item, Tensor)]
        for position in schema.foreign:
            args[position] = None
        for tracked in identities:
            if tracked.is_exotic and not (tracked.is_complex and schema.takes_complex):
                event.is_exotic = True
        if schema.opaque_if and any(values[position] for position in schema.opaque_if):
            event.is_exotic = True
        event.versions = list(map(version_of, tensors))
        if schema.written:
            self._before_write(event)
        return event, tensors

    def _notice_phase(self, event: OpEvent, values: list[Any]) -> None:
        may_build = event.mode == "grad" and event.schema.base not in _BUILD_NO_GRAPH
        if may_build and any(isinstance(value, Tensor) and value.requires_grad for value in flatten(values)):
            self._iterations.begin_forward()
        elif event.module is not None:
            self._iterations.note_module_without_graph()

    def _before_write(self, event: OpEvent) -> None:
        segment = self._segments.current
        for position in event.schema.written:
            for target in flatten(event.args[position]):
                if target is None:
                    continue
                # Nothing raises for a write through `.data` to what a graph has saved, so this is the incident.
                if target.is_hidden and self._iterations.is_building and event.stack not in self._hidden_writes:
                    self._hidden_writes.add(event.stack)
                    self._recorder.copies.capture()
                target.note_write(segment)

    def _after(self, event: OpEvent, values: list[Any], result: Any) -> None:
        schema = event.schema
        targets = flatten([values[position] for position in schema.written]) if schema.written else ()
        made: dict[Node, int] = {}
        if isinstance(result, Tensor):
            results: Any = (result,)
            event.outputs = [self._output(event, result, made, targets, values)]
        else:
            results = flatten(result)
            event.outputs = [
                self._output(event, each, made, targets, values) if isinstance(each, Tensor) else None
                for each in results[: schema.first_workspace]
            ]
            event.outputs += [self._workspace(event, each) for each in results[schema.first_workspace :]]
        if targets and (len(targets) > 1 or targets[0] is not result):
            unreturned = [t for t in targets if isinstance(t, Tensor) and not any(t is each for each in results)]
            # A subclass that takes over such an op may leave the versions as they were.
            event.is_exotic = event.is_exotic or any(map(has_own_dispatch, unreturned))
            event.written = [self._output(event, tensor, made, targets, values) for tensor in unreturned]
        if made:
            event.nodes = []
            for node, number in made.items():
                event.nodes.append(self._describe_node(node, number))
                if schema.is_opaque or event.is_exotic:
                    _identify_saved_outputs(event, node, results)
                    node.register_hook(watch_gradients)
        if schema.is_uninitialised or schema.is_collective:
            self._mark_unread(event)
        if schema.tensors or any(event.outputs):
            self._recorder.emit(event)
        if schema.scaler_state_at is not None:
            event.args[schema.scaler_state_at].lose_values()
        elif schema.is_zeroed and self._recorder.raw_memory.thread.functions:
            self._recorder.raw_memory.expose(result, event.stack, is_fresh=True)

    def _workspace(self, event: OpEvent, result: Any) -> Output | None:
        if not isinstance(result, Tensor):
            return None
        tracked = self._tensors.known.get(id(result)) or self._tensors.bind(result, event.stack)
        tracked.lose_values()
        return Output(tracked, layout_of(result), version_of(result), False, 0)

    def _output(self, event: OpEvent, tensor: Tensor, made: dict[Node, int], targets: Any, values: list[Any]) -> Output:
        recorder = self._recorder
        schema = event.schema
        tracked = self._tensors.known.get(id(tensor))
        is_fresh = tracked is None
        if tracked is None:
            tracked = self._tensors.bind(tensor, event.stack)
            if schema.is_view and event.tensors:
                tracked.view(event.tensors[0])
            elif schema.selects and event.tensors[0].ready is not tracked.segment:
                tracked.derive_from(event.tensors[0])
                tracked.unread = False
        else:
            if tracked.segment is not self._segments.current:
                tracked = self._tensors.use(tensor, False)
            tracked.requires_grad = tensor.requires_grad
            if targets:
                self._mark_written(event, tracked)
        if tracked.is_exotic and not (tracked.is_complex and schema.takes_complex):
            event.is_exotic = True
        number = 0
        # The grad_fn of a view that this op did not make or write may be stale, and reading that has effects.
        if tracked.requires_grad and event.mode == "grad" and (is_fresh or targets):
            node = read_grad_fn(tensor)
            if node is not None:
                number = made.get(node) or recorder.node_id(node)
                if not number:
                    result = None if recorder.thread.saved_hooks else tracked
                    number = made[node] = recorder.mark(node, event.stack, result)
                    for each in () if is_fresh else (tracked, *tracked.sources()):
                        each.note_change()
        output = Output(tracked, layout_of(tensor), version_of(tensor), tracked.requires_grad, number)
        if schema.makes_values:
            # What an optimizer spoils shows in the next forward pass, and its tensors are too large to scan for nothing.
            is_worth_it = event.mode == "grad" or not recorder.copies.thread.in_optimizer
            if schema.non_blocking_at is not None and _is_on_its_way(tensor, values, schema.non_blocking_at):
                is_worth_it = False
            if is_worth_it:
                operands = values if tensor.is_cpu and is_fresh else ()
                scan(recorder.readings, tensor, self._found, event, output, self._segments.current, operands)
            if schema.keeps_results or event.is_exotic:
                self._keep_values(event, output, tensor, is_fresh)
        return output

    def _keep_values(self, event: OpEvent, output: Output, tensor: Tensor, is_fresh: bool) -> None:
        tracked = output.tracked
        owns_memory = tracked.source is None or not any(each.is_alive() for each in tracked.sources())
        is_filled = event.schema.is_random and len(event.tensors) == (0 if is_fresh else 1) and owns_memory
        if is_filled and tensor.numel() > LARGE:
            # It may be a data set, or weights that are about to be initialised again. See "Values on demand".
            output.values = Values()
            tracked.lose_values()
            tracked.owed = output, output.version
        else:
            output.values = self._recorder.copies.of(tensor, None if is_fresh else tracked)

    def _found(self, flag: int, event: OpEvent, output: Output, segment: Segment, operands: list[Any]) -> None:
        """A result is not finite. On the CPU that is known at once, while the op's operands are still there."""
        is_first = not any(worst >= flag for _, worst in segment.non_finite)
        output.non_finite = flag
        segment.non_finite.add((event.stack, flag))
        segment.revision += 1
        if not is_first or not operands:
            return
        recorder = self._recorder
        self._births[event.stack, flag] += 1
        is_news = self._births[event.stack, flag] <= _MAX_SHOWN_BIRTHS
        if flag == NAN or is_news:
            recorder.copies.flag_parameters()
        if flag == NAN and self._births[event.stack, flag] == 1 and not self._segments.is_after_incident():
            recorder.copies.capture()  # A guard may skip backward.
        if is_news and recorder.budget.exceeded:
            for tensor, tracked in zip((each for each in flatten(operands) if isinstance(each, Tensor)), event.tensors):
                if tracked.ready is segment:
                    recorder.emit(self._tensors.shown(tensor, tracked))

    def _describe_node(self, node: Node, number: int) -> MadeNode:
        recorder = self._recorder
        slots = None
        if not recorder.thread.saved_hooks:
            known = self._tensors.known
            slots = [(name, known.get(id(saved)), version_of(saved)) for name, saved in saved_tensors(node, False)]
        return MadeNode(number, type(node), recorder.edges_of(node), slots)

    def _mark_unread(self, event: OpEvent) -> None:
        # In a custom Function, memory that is read before any op has filled it has been filled by a kernel.
        is_for_kernel = event.schema.is_uninitialised and self._recorder.raw_memory.thread.functions > 0
        for output in event.outputs:
            if output is not None:
                output.tracked.mark_unread(event.stack if is_for_kernel else True)
        # A collective writes to its first argument, at some time after it has returned.
        if event.schema.is_collective and event.schema.base.endswith("_"):
            for tracked in flatten(event.args[0]):
                if isinstance(tracked, Tracked):
                    tracked.mark_unread(event.stack)

    def _mark_written(self, event: OpEvent, tracked: Tracked) -> None:
        tracked.form = 0  # `out=` may have resized it.
        if event.schema.only_changes_layout:
            tracked.note_change()
            return
        if tracked.unread:
            for filled in (tracked, *tracked.sources()):
                filled.unread = False
                filled.gain_values()
        elif tracked.source is None and event.schema.overwrites:
            tracked.gain_values()
        # The replay can write only to memory that it has values for, so the rest are copied again when they are read.
        each: Tracked | None = tracked
        while each is not None:
            if each.ready is not each.segment:
                each.lose_values()
            each = each.source

    def _item(self, event: OpEvent, _values: list[Any], result: Any) -> None:
        fields = {"stack": event.stack, "module": event.module, "tensor": event.args[0], "value": result}
        self._recorder.emit({"e": "item", "id": next(self._recorder.numbers), "how": "item", **fields})

    def _detach_in_place(self, event: OpEvent, _values: list[Any], _result: Any) -> None:
        tracked = event.args[0]
        # torch.tensor() ends with a detach_ that changes nothing.
        if tracked.requires_grad:
            tracked.requires_grad = False
            self._recorder.emit({"e": "detach_", "stack": event.stack, "module": event.module, "tensor": tracked})

    def _share_memory(self, event: OpEvent, values: list[Any], result: Any) -> None:
        """`a.set_(b)` counts as a write to `a`, which then lies in the memory of `b`."""
        self._after(event, values, result)
        target, source = event.args
        target.source = None
        target.note_change()
        self._recorder.emit({"e": "set_data", "stack": event.stack, "tensor": target, "value": source})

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
        events = self._segments.current.events if events is None else events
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
