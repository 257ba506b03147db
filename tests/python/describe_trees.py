"""Prints the nodes that Python's own parser finds in each file, as `describe` in tree_description.h does for ours.

A node is a line of its place, its kind and what else tells it apart. The lines of a file are sorted, and a blank line
follows them. Nodes within an f-string have no place, because Python gives none that is right before 3.12.
"""

from __future__ import annotations

import ast
import struct
import sys
from pathlib import Path

OPERATORS = {
    "Add": "+", "Sub": "-", "Mult": "*", "Div": "/", "FloorDiv": "//", "Mod": "%", "Pow": "**", "MatMult": "@",
    "BitAnd": "&", "BitOr": "|", "BitXor": "^", "LShift": "<<", "RShift": ">>", "Eq": "==", "NotEq": "!=", "Lt": "<",
    "LtE": "<=", "Gt": ">", "GtE": ">=", "Is": "is", "IsNot": "is not", "In": "in", "NotIn": "not in", "USub": "-",
    "UAdd": "+", "Invert": "~", "Not": "not", "And": "and", "Or": "or",
}  # fmt: skip


def kind_of(node: ast.AST) -> str:
    return type(node).__name__


def constant(value: object) -> str:
    if isinstance(value, str):
        return "str " + "".join("\ufffd" if "\ud800" <= c <= "\udfff" else c for c in value).encode().hex()
    if isinstance(value, (float, complex)):
        number = value.imag if isinstance(value, complex) else value
        return f"{type(value).__name__} {struct.pack('>d', number).hex()}"
    if isinstance(value, int) and value >= 2**63:
        return "big"
    return "bytes" if isinstance(value, bytes) else repr(value)


def parameters(arguments: ast.arguments) -> str:
    marked = [(arguments.posonlyargs, "/"), (arguments.args, ""), ([arguments.vararg], "*")]
    marked += [(arguments.kwonlyargs, "="), ([arguments.kwarg], "**")]
    return ",".join(mark + parameter.arg for group, mark in marked for parameter in group if parameter)


def detail(node: ast.AST) -> str:
    if isinstance(node, ast.Constant):
        return constant(node.value)
    if isinstance(node, (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.AugAssign)):
        return OPERATORS[kind_of(node.op)]
    if isinstance(node, ast.Compare):
        return ",".join(OPERATORS[kind_of(op)] for op in node.ops)
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)):
        return parameters(node.args)
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        return ",".join(alias.name + (f" as {alias.asname}" if alias.asname else "") for alias in node.names)
    if isinstance(node, ast.FormattedValue):
        return chr(node.conversion) if node.conversion > 0 else ""
    if isinstance(node, ast.Slice):
        return "".join("x" if bound else "-" for bound in (node.lower, node.upper, node.step))
    return next((getattr(node, field) or "" for field in ("id", "attr", "arg") if hasattr(node, field)), "")


def is_implied(node: ast.AST, parent: ast.AST, lines: list[bytes]) -> bool:
    """Whether our tree says the same without a node of its own."""
    if isinstance(node, ast.If):
        return lines[node.lineno - 1].startswith(b"elif", node.col_offset)
    if isinstance(node, ast.Tuple) and isinstance(parent, ast.Subscript) and len(node.elts) == 1:
        item = node.elts[0]
        return (item.end_lineno, item.end_col_offset) == (node.end_lineno, node.end_col_offset)
    if isinstance(node, ast.Constant) and isinstance(parent, ast.JoinedStr):
        return not node.value
    return not (isinstance(node, (ast.stmt, ast.expr, ast.keyword)) or is_pattern(node))


def is_pattern(node: ast.AST) -> bool:
    return isinstance(node, getattr(ast, "pattern", ()))


def describe(text: bytes) -> list[str]:
    lines = text.splitlines()
    rows = []
    pending = [(ast.parse(text), True)]
    while pending:
        parent, has_place = pending.pop()
        has_place = has_place and not isinstance(parent, ast.JoinedStr)
        for node in ast.iter_child_nodes(parent):
            if is_pattern(parent) and not is_pattern(node):
                continue
            pending.append((node, has_place))
            if is_implied(node, parent, lines):
                continue
            # Our generator leaves out its parentheses, which may be those of a call.
            place = "-"
            if has_place and not isinstance(node, ast.GeneratorExp):
                place = f"{node.lineno}:{node.col_offset}-{node.end_lineno}:{node.end_col_offset}"
            rows.append(f"{place} Pattern" if is_pattern(node) else f"{place} {kind_of(node)} {detail(node)}".rstrip())
    return sorted(rows)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        rows = describe(Path(name).read_bytes())
        sys.stdout.buffer.write("".join(row + "\n" for row in [*rows, ""]).encode())
