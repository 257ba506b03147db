"""Links a Python number that enters an op to the item(), tolist() or numpy() that it came from.

A float cannot carry a label without changing the run, so the link is read from the source: the names that a read is
assigned to, the names computed from those, and whether the op's expression mentions any of them.
"""

from __future__ import annotations

import ast
import os
from collections import OrderedDict
from collections.abc import Iterator

from .files import Sources
from .stacks import Frame, Position, Stack

_MAX_SITES = 256
_MAX_READS_PER_SITE = 64
_COLLECTING_METHODS = ("append", "extend", "insert", "add", "update", "setdefault")
_THIN_WRAPPERS = ("_tensor.py", os.path.join("torch", "nn", "functional.py"), os.path.join("utils", "_device.py"))
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Module)

# A variable within a scope, or an attribute or function anywhere in the file (with None for the scope).
_Name = tuple[object, str]
# For each place, the id and the value of a read.
Reads = dict[Frame, tuple[int, object]]


def _covers(node: ast.AST, position: Position) -> bool:
    return bool(getattr(node, "lineno", 0) <= position.line <= getattr(node, "end_lineno", 0))


def _is_at(node: ast.AST, position: Position) -> bool:
    ends = getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)
    return isinstance(node, ast.expr) and ends == (position.end_line, position.end_column)


class _Flow:
    """One simple statement, or the head of a compound one: the names it reads and the names it fills."""

    def __init__(self, scope: ast.AST, statement: ast.stmt) -> None:
        self.scope = scope
        self.parts = [child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr)]
        self.reads = {name for part in self.parts for name in self.mentions(part)}
        self.fills = {name for target in self._targets(statement) for name in self._filled(target)}
        if isinstance(statement, ast.Return):
            self.fills.add((None, getattr(scope, "name", "")))

    def mentions(self, expression: ast.AST) -> Iterator[_Name]:
        for node in ast.walk(expression):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                yield from ((self.scope, node.id), (None, node.id))
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
                yield None, node.attr

    @staticmethod
    def _targets(statement: ast.stmt) -> list[ast.expr]:
        if isinstance(statement, ast.Assign):
            return statement.targets
        if isinstance(statement, (ast.AugAssign, ast.AnnAssign, ast.For)):
            return [statement.target]
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
            method = statement.value.func
            if isinstance(method, ast.Attribute) and method.attr in _COLLECTING_METHODS:
                return [method.value]
        return []

    def _filled(self, target: ast.expr) -> Iterator[_Name]:
        if isinstance(target, ast.Name):
            yield self.scope, target.id
        elif isinstance(target, ast.Attribute):
            yield None, target.attr
        elif isinstance(target, (ast.Subscript, ast.Starred)):
            yield from self._filled(target.value)
        elif isinstance(target, (ast.Tuple, ast.List)):
            for element in target.elts:
                yield from self._filled(element)


def _last_name(expression: ast.expr) -> str:
    return str(getattr(expression, "id", None) or getattr(expression, "attr", ""))


def _callables(statements: list[ast.AST]) -> dict[str, list[ast.FunctionDef]]:
    """What a call of each name may run: a function or method, or the forward of a module that is assigned to it."""
    found: dict[str, list[ast.FunctionDef]] = {}
    forwards = {
        node.name: [each for each in node.body if isinstance(each, ast.FunctionDef) and each.name == "forward"]
        for node in statements
        if isinstance(node, ast.ClassDef)
    }
    for node in statements:
        if isinstance(node, ast.FunctionDef):
            found.setdefault(node.name, []).append(node)
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Call) and _last_name(node.targets[0]):
            found.setdefault(_last_name(node.targets[0]), []).extend(forwards.get(_last_name(node.value.func), ()))
    return found


def _bindings(call: ast.Call, function: ast.FunctionDef) -> Iterator[tuple[ast.expr, str]]:
    """Each argument of a call, with the parameter that takes it."""
    parameters = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
    yield from zip(call.args, parameters[1:] if parameters[:1] in (["self"], ["cls"], ["ctx"]) else parameters)
    yield from ((keyword.value, keyword.arg) for keyword in call.keywords if keyword.arg)


class _File:
    def __init__(self, text: str) -> None:
        self._flows: list[_Flow] = []
        self._arguments: list[_Flow] = []
        try:
            pending: list[tuple[ast.AST, ast.AST]] = [(tree := ast.parse(text), tree)]
        except (SyntaxError, ValueError, RecursionError):
            return
        for scope, node in pending:
            if isinstance(node, ast.stmt):
                self._flows.append(_Flow(scope, node))
            inner = node if isinstance(node, _SCOPES) else scope
            pending += [(inner, child) for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
        self._add_arguments(_callables([node for _, node in pending]))

    def _add_arguments(self, callables: dict[str, list[ast.FunctionDef]]) -> None:
        """Passing a value to a function of this file fills its parameter."""
        for flow in self._flows:
            for call in (node for part in flow.parts for node in ast.walk(part) if isinstance(node, ast.Call)):
                for function in callables.get(_last_name(call.func), ()):
                    for argument, parameter in _bindings(call, function):
                        self._arguments.append(_Flow(flow.scope, ast.Expr(argument)))
                        self._arguments[-1].fills = {(function, parameter)}

    def flow_at(self, position: Position) -> _Flow | None:
        flows = [flow for flow in self._flows if any(_covers(part, position) for part in flow.parts)]
        exact = (f for f in flows if any(_is_at(node, position) for part in f.parts for node in ast.walk(part)))
        return next(exact, flows[0]) if flows else None

    def reached_from(self, flow: _Flow, read: Position) -> set[_Name]:
        passed = (each for each in self._arguments if any(_is_at(node, read) for node in ast.walk(each.parts[0])))
        names = flow.fills.union(*(each.fills for each in passed))
        flows = self._flows + self._arguments
        while more := {name for each in flows if each.reads & names for name in each.fills} - names:
            names |= more
        return names


class Provenance:
    """Is told of reads in the order of the run, and answers for the ops after them."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._files: dict[str, _File] = {}
        self._reads: OrderedDict[Frame, list[tuple[int, object]]] = OrderedDict()
        self._links: dict[tuple[Frame, Frame], bool] = {}
        self._literals: dict[Frame, set[object]] = {}

    def note_read(self, stack: Stack, number: int, value: object) -> None:
        site = stack.innermost_user_frame()
        if site is None or site is not _direct_caller(stack):
            return
        reads = self._reads.setdefault(site, [])
        reads.append((number, value))
        del reads[:-_MAX_READS_PER_SITE]
        self._reads.move_to_end(site)
        if len(self._reads) > _MAX_SITES:
            self._reads.popitem(last=False)

    def latest_reads(self) -> Reads:
        """In another iteration only the latest read of each line stays a candidate."""
        return {site: reads[-1] for site, reads in self._reads.items()}

    def start_from(self, reads: Reads) -> None:
        self._reads = OrderedDict((site, [read]) for site, read in reads.items())

    def has_reads(self) -> bool:
        return bool(self._reads)

    def sources_of(self, stack: Stack, numbers: list[float] | None) -> list[int]:
        """The reads behind an op's floating-point arguments, or (for None) behind the contents of a new tensor."""
        site = stack.innermost_user_frame() if self._reads else None
        if site is None or site is not _direct_caller(stack):
            return []
        if numbers is not None:
            numbers = [number for number in numbers if abs(number) not in self._literals_at(site)]
            if not numbers:
                return []
        found = []
        for read_site, reads in self._reads.items():
            same = [number for number, value in reads if numbers and value in numbers and value != round(value, 4)]  # type: ignore[call-overload]
            found += same[-1:] or ([number for number, _ in reads] if self._is_linked(read_site, site) else [])
        return found

    def _file(self, site: Frame) -> _File:
        path = site.code.co_filename
        if path not in self._files:
            self._files[path] = _File(self._sources.get(path))
        return self._files[path]

    def _expressions_at(self, site: Frame) -> tuple[_Flow | None, list[ast.AST]]:
        position = site.position()
        flow = self._file(site).flow_at(position)
        if flow is None:
            return None, []
        exact = [node for part in flow.parts for node in ast.walk(part) if _is_at(node, position)]
        exact = [node for node in exact if getattr(node, "col_offset", None) == position.column]
        return flow, exact[:1] or list(flow.parts)

    def _literals_at(self, site: Frame) -> set[object]:
        if site not in self._literals:
            nodes = (node for expression in self._expressions_at(site)[1] for node in ast.walk(expression))
            self._literals[site] = {node.value for node in nodes if isinstance(node, ast.Constant)}
        return self._literals[site]

    def _is_linked(self, read: Frame, use: Frame) -> bool:
        if (read, use) not in self._links:
            self._links[read, use] = self._find_link(read, use)
        return self._links[read, use]

    def _find_link(self, read: Frame, use: Frame) -> bool:
        read_position = read.position()
        read_flow = self._file(read).flow_at(read_position)
        use_flow, expressions = self._expressions_at(use)
        if read_flow is None or use_flow is None:
            return False
        if use_flow is read_flow:
            nodes = (node for expression in expressions for node in ast.walk(expression))
            if read_position.column is None or any(_is_at(node, read_position) for node in nodes):
                return True
        reached = self._file(read).reached_from(read_flow, read_position)
        return any(name in reached for expression in expressions for name in use_flow.mentions(expression))


def _direct_caller(stack: Stack) -> Frame | None:
    """The innermost frame, not counting PyTorch's thin wrappers such as __rsub__, __array__ and F.leaky_relu."""
    frames = (frame for frame in reversed(stack.frames) if not frame.code.co_filename.endswith(_THIN_WRAPPERS))
    return next(frames, None)
