"""The graphs of a compiled region, as lists of ATen ops whose sizes may be symbolic."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .schemas import OpSchema

_MAX_CONSTANT = 1 << 14  # Elements.
# The functions that PyTorch prints in the expression of a size.
_SIZE_FUNCTIONS: dict[str, Any] = {
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **dict.fromkeys(("PowByNatural", "FloatPow"), operator.pow),
    **dict.fromkeys(("FloorToInt", "floor"), math.floor),
    **dict.fromkeys(("CeilToInt", "ceiling"), math.ceil),
    **{"Max": max, "Min": min, "Abs": abs, "Eq": operator.eq, "Ne": operator.ne},
    **{"TruncToInt": int, "RoundToInt": round, "ToFloat": float, "OpaqueUnaryFn_sqrt": math.sqrt},
    "__builtins__": {},
}


class Ref(NamedTuple):
    """An argument that is a value of the graph."""

    name: str


class TensorType(NamedTuple):
    """Sizes and strides are expressions, with commas between them."""

    dtype: str
    sizes: str
    strides: str
    device: str


@dataclass
class GraphOp:
    name: str
    args: list[Any]  # In schema order.
    results: list[str | None]
    schema: OpSchema | None = None  # None for what is no op of the dispatcher's, such as `cond`.
    site: str | None = None  # The node of Dynamo's graph that it comes from, where that is known.
    code: str | None = None  # Otherwise the text of its line.
    grad_mode: bool = False

    def reads(self) -> Iterator[str]:
        for argument in self.args:
            for item in argument if type(argument) is list else (argument,):
                if type(item) is Ref:
                    yield item.name

    def is_computable(self) -> bool:
        """Whether the engine can be expected to give what PyTorch gave."""
        schema = self.schema
        if schema is None or schema.is_random or any(self.args[position] for position in schema.opaque_if):
            return False
        return "inductor_" not in self.name if self.name.startswith("prims::") else not schema.is_opaque


@dataclass
class Graph:
    inputs: list[str] = field(default_factory=list)
    ops: list[GraphOp] = field(default_factory=list)
    outputs: list[str | None] = field(default_factory=list)
    tensors: dict[str, TensorType] = field(default_factory=dict)
    numbers: dict[str, str] = field(default_factory=dict)  # The expression of each symbolic one.
    constants: dict[str, list[Any] | None] = field(default_factory=dict)  # Their elements, where those are known.
    # What PyTorch says that each input and output is.
    input_roles: list[str] = field(default_factory=list)
    output_roles: list[str] = field(default_factory=list)

    def bind_symbols(self, given: list[Any]) -> dict[str, Any]:
        """`given` has a number, or the sizes and strides of a tensor, for each input."""
        symbols: dict[str, Any] = {}
        for name, value in zip(self.inputs, given):
            if name in self.numbers:
                symbols[self.numbers[name]] = value
            elif name in self.tensors and value is not None:
                kind = self.tensors[name]
                for expressions, numbers in zip((kind.sizes, kind.strides), value):
                    symbols.update(zip(expressions.split(", "), numbers))
        return {name: value for name, value in symbols.items() if name.isidentifier()}

    def unknowable(self, saved: set[str]) -> set[str]:
        """The saved tensors that the engine needs to be given, since they follow from random draws or opaque ops."""
        unknown = {name for name, elements in self.constants.items() if elements is None}
        needed = unknown & saved
        unknown -= saved
        for op in self.ops:
            has_inputs = unknown.isdisjoint(op.reads())
            if op.name == "native_dropout" and has_inputs and op.results[-1] in saved:
                needed.add(str(op.results[-1]))
            elif not (has_inputs and op.is_computable()):
                for name in filter(None, op.results):
                    (needed if name in saved else unknown).add(name)
        return needed


def static_inputs(module: Any) -> list[Any]:
    """What a graph holds itself, such as an optimizer's parameters and state. AOTAutograd passes these first."""
    named = [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    return [tensor for _, tensor in named]


def copy_of(module: Any) -> tuple[Any, Any]:
    """Some back ends rewrite the graph that they are given. The module still gives the copy its attributes."""
    graph = type(module.graph)()
    graph.output(graph.graph_copy(module.graph, {}))
    for copied, node in zip(graph.nodes, module.graph.nodes):
        copied.name, copied.meta = node.name, dict.fromkeys(node.meta)
    return module, graph


def elements_of(constant: Any) -> list[Any] | None:
    is_plain = constant.is_cpu and not constant.is_complex() and constant.numel() <= _MAX_CONSTANT
    return constant.reshape(-1).tolist() if is_plain else None


@functools.lru_cache(maxsize=4096)
def _compiled(expression: str) -> Any:
    return compile(expression, "<size>", "eval")


def evaluate(expression: str, symbols: dict[str, Any]) -> Any:
    """Raises NameError for a size that depends on values."""
    return eval(_compiled(expression), _SIZE_FUNCTIONS, symbols)


@functools.cache
def schema_of(op: Any) -> OpSchema:
    return OpSchema(op)
