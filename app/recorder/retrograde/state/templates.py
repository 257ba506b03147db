"""An op that repeats an earlier one is held as a flat tuple, and takes the rest from a template.

The tuple is the template, then an id and a version for each tensor argument, those and an offset for each result, and
the id of the node or 0. Nearly all ops of a run are such, and making a whole OpEvent of each would double the cost of recording.
"""

from __future__ import annotations

from typing import Any

from .events import MadeNode, OpEvent, Output

Repeat = tuple[Any, ...]


class Known:
    """Stands for a tensor of which only the number is left."""

    __slots__ = ("id",)

    def __init__(self, number: int) -> None:
        self.id = number


class _Result:
    __slots__ = ("dtype", "form", "has_node", "is_cpu", "layout", "requires_grad", "shape")

    def __init__(self, output: Output, form: int) -> None:
        self.layout = output.layout
        self.shape, _, _, self.dtype, device = output.layout
        self.is_cpu = device.type == "cpu"
        self.requires_grad = output.requires_grad
        self.has_node = bool(output.node)
        self.form = form


class Template:
    def __init__(self, event: OpEvent, site: int, segment_number: int, forms: list[int]) -> None:
        """It keeps nothing of the event that is particular to it, such as its tensors."""
        self.event = OpEvent(event.schema, event.stack, event.module, event.mode, [])
        self.site = site
        self.segment_number = segment_number
        self.sightings = 1
        self.is_in_place = bool(event.schema.written)
        self.has_many = event.schema.returns_many
        positions = {id(tracked): index for index, tracked in reversed(list(enumerate(event.tensors)))}
        order = iter(range(len(event.tensors)))
        self.args = [Known(next(order)) if id(each) in positions else each for each in event.args]
        self.outputs = [_Result(output, form) for output, form in zip(event.outputs, forms) if output]
        node = event.nodes[0] if event.nodes else None
        self.node_kind = node and node.kind
        slots = node.slots or () if node else ()
        self.slots = [(name, positions.get(id(tracked)), version) for name, tracked, version in slots]

    def spell_out(self, repeat: Repeat, flags: dict[tuple[int, int], int]) -> OpEvent:
        model = self.event
        end = len(repeat) - 1 - 3 * len(self.outputs)
        tensors, versions = [Known(number) for number in repeat[1:end:2]], list(repeat[2:end:2])
        args = [tensors[each.id] if type(each) is Known else each for each in self.args]
        event = OpEvent(model.schema, model.stack, model.module, model.mode, args)
        event.versions = versions
        node = repeat[-1]
        for result, number, version, offset in zip(self.outputs, *(repeat[end + i :: 3] for i in range(3))):
            layout = (*result.layout[:2], offset, *result.layout[3:])
            output = Output(Known(number), layout, version, result.requires_grad, node if result.has_node else 0)
            output.non_finite = flags.get((number, version), 0)
            event.outputs.append(output)
        if node and self.node_kind:
            slots = [(name, None, v) if i is None else (name, tensors[i], versions[i]) for name, i, v in self.slots]
            event.nodes = [MadeNode(node, self.node_kind, None, list(slots))]
        return event
