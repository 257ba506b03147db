"""Reads a graph from the Python that PyTorch prints for it. A warm cache has nothing else."""

from __future__ import annotations

import ast
import functools
import math
import re
from typing import Any

import torch

from .graphs import Graph, GraphOp, Ref, TensorType, schema_of

_TYPE = re.compile(r"(\w+)\[(.*)\]\[(.*)\](.*)")
_CODE = re.compile(r"File: .*:\d+ in .*?, code: (.*)")
_DTYPES = {
    **{"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16", "b8": "bool", "u8": "uint8"},
    **{"i64": "int64", "i32": "int32", "i16": "int16", "i8": "int8", "c64": "complex64", "c128": "complex128"},
}
_LITERALS = {"inf": math.inf, "nan": math.nan}


def parse_graph(text: str) -> Graph:
    return _Reader(text).read()


def _attribute(node: ast.expr) -> Any:
    """Such as `torch.float32`. None for anything outside PyTorch."""
    root, *path = ast.unparse(node).split(".")
    return functools.reduce(getattr, path, torch) if root == "torch" else None


class _Reader:
    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")
        module: Any = ast.parse(text.replace("class <lambda>", "class Graph", 1)).body[0]
        self._function = next(each for each in module.body if isinstance(each, ast.FunctionDef))
        self._graph = Graph()
        self._makers: dict[str, GraphOp] = {}
        self._code: str | None = None
        self._read_lines = 0

    def read(self) -> Graph:
        graph = self._graph
        for parameter in self._function.args.args[1:]:
            self._add_input(parameter.arg, parameter.annotation, parameter.lineno)
        # The joint graph takes two lists, and declares their items in its body.
        if graph.inputs == ["primals", "tangents"]:
            graph.inputs, graph.input_roles = [], []
        for statement in self._function.body:
            self._read_comments(statement.lineno)
            self._read_statement(statement)
        graph.ops = [op for op in graph.ops if any(op.results) or (op.schema and op.schema.written)]
        return graph

    def _read_comments(self, until: int) -> None:
        for line in self._lines[self._read_lines : until - 1]:
            if line.lstrip().startswith("#"):
                found = _CODE.search(line)
                self._code = found[1].strip() if found else None
        self._read_lines = until

    def _role_on(self, line: int) -> str:
        return self._lines[line - 1].partition("  # ")[2].strip()

    def _add_input(self, name: str, annotation: ast.expr | None, line: int) -> None:
        self._declare(name, annotation)
        self._graph.inputs.append(name)
        self._graph.input_roles.append(self._role_on(line))

    def _declare(self, name: str, annotation: ast.expr | None) -> None:
        text = str(getattr(annotation, "value", ""))
        if text.startswith("Sym("):
            self._graph.numbers[name] = text[len("Sym(") : -1]
        elif found := _TYPE.fullmatch(text):
            self._graph.tensors[name] = TensorType(_DTYPES.get(found[1], "float16"), *found.groups()[1:])

    def _read_statement(self, statement: ast.stmt) -> None:
        if isinstance(statement, ast.Return):
            returned: Any = statement.value
            returned = returned.args[0] if isinstance(returned, ast.Call) else returned
            for item in getattr(returned, "elts", [returned]):
                self._graph.outputs.append(getattr(item, "id", None))
                self._graph.output_roles.append(self._role_on(item.lineno))
        elif isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
            if statement.value is None:
                self._add_input(statement.target.id, statement.annotation, statement.lineno)
            else:
                self._declare(statement.target.id, statement.annotation)
                self._define(statement.target.id, statement.value)
        elif isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
            self._define(statement.targets[0].id, statement.value)

    def _define(self, name: str, value: ast.expr) -> None:
        graph = self._graph
        if name in graph.numbers or isinstance(value, ast.Constant):
            return
        if isinstance(value, ast.Attribute):
            if name in graph.tensors:
                graph.constants[name] = None
        elif isinstance(value, ast.Subscript):
            self._take_item(name, value)
        elif isinstance(value, ast.Call):
            op = self._makers[name] = self._call(value)
            op.results = [name] if name in graph.tensors else []
            graph.ops.append(op)

    def _take_item(self, name: str, item: ast.Subscript) -> None:
        op = self._makers[ast.unparse(item.value)]
        position = ast.literal_eval(item.slice)
        op.results += [None] * (position + 1 - len(op.results))
        if name not in self._graph.tensors:
            return
        if (earlier := op.results[position]) is None:
            op.results[position] = name
        else:
            self._graph.ops.append(GraphOp("alias", [Ref(earlier)], [name], schema_of(torch.ops.aten.alias.default)))

    def _call(self, call: ast.Call) -> GraphOp:
        target = _attribute(call.func)
        if not isinstance(target, torch._ops.OpOverload):
            read = [Ref(each.id) for each in ast.walk(call) if isinstance(each, ast.Name)]
            tensors = [each for each in read if each.name in self._graph.tensors]
            return GraphOp(ast.unparse(call.func).removeprefix("torch.ops."), [tensors], [], code=self._code)
        schema = schema_of(target)
        keywords = {str(keyword.arg): self._argument(keyword.value) for keyword in call.keywords}
        values = schema.positional(tuple(map(self._argument, call.args)), keywords)
        return GraphOp(schema.name, values, [], schema, code=self._code)

    def _argument(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Name):
            return _LITERALS.get(node.id) or Ref(node.id)
        if isinstance(node, (ast.List, ast.Tuple)):
            return [self._argument(item) for item in node.elts]
        if isinstance(node, ast.UnaryOp):
            return -self._argument(node.operand)
        if isinstance(node, ast.Attribute):
            return _attribute(node)
        if isinstance(node, ast.Call):
            make = {"device": torch.device, "complex": complex, "float": float}[ast.unparse(node.func)]
            keywords = {str(each.arg): self._argument(each.value) for each in node.keywords}
            return make(*map(self._argument, node.args), **keywords)
        return ast.literal_eval(node)
