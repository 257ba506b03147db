"""Events as they are held in memory. Most are dicts that are nearly the JSON object, but ops are too many for that."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..pytorch.schemas import OpSchema
from ..source.stacks import Stack
from .values import Values

# A dict, an OpEvent, a tuple (see templates.py), or the id of a tensor that has died.
Event = Any
# Shape, strides (None unless the layout is strided), storage offset, dtype and device.
Layout = tuple[tuple[int, ...], Any, int, Any, Any]


class Output:
    __slots__ = ("layout", "node", "non_finite", "requires_grad", "tracked", "values", "version")

    def __init__(self, tracked: Any, layout: Layout, version: int | None, requires_grad: bool, node: int) -> None:
        self.tracked = tracked
        self.layout = layout
        self.version = version
        self.requires_grad = requires_grad
        self.node = node
        self.non_finite = 0  # See flags.py.
        self.values: Values | None = None


class MadeNode(NamedTuple):
    id: int
    kind: type
    edges: list[tuple[int, type, int] | None] | None  # None for an op that repeats an earlier one.
    slots: list[tuple[str, Any, int | None]] | None  # None if they cannot be read.


class OpEvent:
    __slots__ = (
        *("args", "error", "is_exotic", "mode", "module", "nodes"),
        *("outputs", "schema", "stack", "tensors", "versions", "written"),
    )

    def __init__(self, schema: OpSchema, stack: Stack, module: Any, mode: str, args: list[Any]) -> None:
        self.schema = schema
        self.stack = stack
        self.module = module
        self.mode = mode
        self.is_exotic = False
        self.args = args
        self.tensors: list[Any] = []  # Those among the arguments.
        self.versions: list[int | None] = []
        self.outputs: list[Output | None] = []
        self.written: list[Output] | None = None  # Arguments that the op writes to and does not return.
        self.nodes: list[MadeNode] | None = None
        self.error: dict[str, Any] | None = None


def flatten(value: Any) -> list[Any]:
    if not isinstance(value, (tuple, list)):
        return [value]
    return [item for part in value for item in (part if isinstance(part, (tuple, list)) else (part,))]


def nested(events: list[Event]) -> Iterator[tuple[Event, bool]]:
    """Events with the bodies of blocks spread out. A block comes twice, the second time with True, at its end."""
    # Blocks nest deeper than Python recurses.
    levels: list[tuple[Event, Iterator[Event]]] = [(None, iter(events))]
    while levels:
        for event in levels[-1][1]:
            yield event, False
            if type(event) is dict and "body" in event:
                levels.append((event, iter(event["body"])))
                break
        else:
            block = levels.pop()[0]
            if block is not None:
                yield block, True
