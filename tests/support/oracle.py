"""Runs a script under real PyTorch, and describes the run as `retrograde dump` and `check` would."""

import math
import traceback
import warnings
from dataclasses import dataclass, field

import torch

FILE_NAME = "<model>"

# The few words by which each of PyTorch's errors is known. The first match wins.
KINDS = [
    ("modified by an inplace operation", "saved-tensor-modified"),
    ("a second time", "graph-freed"),
    ("detached in-place", "saved-tensor-detached"),
    ("leaf Variable", "leaf-modified"),
    ("moved into the graph interior", "leaf-modified"),
    ("is a view and", "view-modified"),
    ("is a view of a view which", "view-modified"),
    ("A view was created in", "view-modified"),
    ("single memory location", "overlapping-write"),
    ("only for scalar outputs", "non-scalar-root"),
    ("Mismatch in shape", "seed-shape-mismatch"),
    ("not have been used in the graph", "unused-input"),
    ("does not require grad", "no-grad-path"),
    ("doesn't require gradient", "no-grad-path"),
    ("requires_grad=False", "no-grad-path"),
    ("nference tensor", "inference-tensor"),
    ("dirty", "mark-dirty-misuse"),
    ("cannot return more than one Tensor", "mark-dirty-misuse"),
    ("torch.utils.checkpoint:", "checkpoint-mismatch"),
    ("is incompatible with .grad()", "checkpoint-mismatch"),
    ("this checkpoint() is not necessary", "checkpoint-mismatch"),
    ("detach views in-place", "view-modified"),
    ("requires_grad flags of leaf", "non-leaf-use"),
    ("can require gradients", "dtype-mismatch"),
]


@dataclass
class Run:
    backward_order: list = field(default_factory=list)
    variables: dict = field(default_factory=dict)
    tensors: dict = field(default_factory=dict)
    kind: str | None = None
    node: str | None = None
    line: int | None = None
    message: str = ""


class WatchedEngine:
    """Stands in for PyTorch's engine, and notes each node as it starts."""

    def __init__(self, engine, order):
        self.engine, self.order = engine, order
        self.running = []
        self.failed_in = None

    def __getattr__(self, name):
        return getattr(self.engine, name)

    def run_backward(self, roots, *arguments, **options):
        level = len(self.running)
        self.running.append(None)

        def note(node):
            def started(_):
                # A nested call can reach a node that an outer call has hooked as well.
                if len(self.running) == level + 1:
                    self.running[level] = type(node).__name__
                    self.order.append(self.running[level])

            return started

        handles = [node.register_prehook(note(node)) for node in reachable_nodes(roots)]
        try:
            return self.engine.run_backward(roots, *arguments, **options)
        except Exception:
            self.failed_in = self.failed_in or next((name for name in reversed(self.running) if name), None)
            raise
        finally:
            self.running.pop()
            for handle in handles:
                handle.remove()


def reachable_nodes(roots):
    pending = [root.grad_fn for root in roots]
    for root in roots:
        if root.requires_grad and root.grad_fn is None and not root._is_view():
            with torch.enable_grad():
                pending.append(root.view_as(root).grad_fn.next_functions[0][0])
    seen = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending.extend(following for following, _ in node.next_functions)
    return seen


def numbers(tensor):
    return [value if math.isfinite(value) else str(value) for value in tensor.detach().double().flatten().tolist()]


def describe(tensor):
    facts = {"shape": list(tensor.shape), "requires_grad": tensor.requires_grad, "is_view": tensor._is_view()}
    if not tensor.is_inference():
        facts["version"] = tensor._version
    if tensor.numel() <= 256:
        facts |= {"values": numbers(tensor), "grad": None if tensor.grad is None else numbers(tensor.grad)}
    try:
        node = tensor.grad_fn
    except RuntimeError:  # A stale view whose node may not be rebuilt has no grad_fn to compare.
        return facts
    return facts | {"grad_fn": None if node is None else type(node).__name__}


def run(source):
    result, scope = Run(), {"__name__": "__main__"}
    variable = torch.autograd.Variable
    engine = variable._execution_engine = WatchedEngine(variable._execution_engine, result.backward_order)
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            exec(compile(source, FILE_NAME, "exec"), scope)
        except Exception as error:
            result.message, result.node = str(error), engine.failed_in
            fallback = "backward-raised" if result.node else "forward-raised"
            result.kind = next((kind for words, kind in KINDS if words in result.message), fallback)
            frames = traceback.extract_tb(error.__traceback__)
            result.line = [frame.lineno for frame in frames if frame.filename == FILE_NAME][-1]
        finally:
            variable._execution_engine = engine.engine
        result.tensors = {name: value for name, value in scope.items() if isinstance(value, torch.Tensor)}
        result.variables = {name: describe(tensor) for name, tensor in result.tensors.items()}
    return result


def same_numbers(got, want):
    if got is None or want is None or len(got) != len(want):
        return got == want
    return all(
        g == w if isinstance(g, str) or isinstance(w, str) else math.isclose(g, w, rel_tol=1e-5, abs_tol=1e-6)
        for g, w in zip(got, want, strict=True)
    )


def differences(expected, report, dump):
    """Yields each way in which the engine's `check --json` and `dump` differ from PyTorch's run."""
    error = next((finding for finding in report["findings"] if finding["severity"] == "error"), None)
    got = (error["kind"], error["node"], error["raised_at"]["line"]) if error else (None, None, None)
    if got != (expected.kind, expected.node, expected.line):
        yield f"error is {got}, not {(expected.kind, expected.node, expected.line)}: {expected.message[:200]}"
    if dump["backward_order"] != expected.backward_order:
        yield f"backward order is {dump['backward_order']}, not {expected.backward_order}"
    for name, facts in expected.variables.items():
        for key, want in facts.items():
            found = dump["variables"].get(name, {}).get(key, "absent")
            numeric = key in ("values", "grad") and found != "absent"
            if not (same_numbers(found, want) if numeric else found == want):
                yield f"{name}.{key} is {found}, not {want}"
