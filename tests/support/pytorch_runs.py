"""Runs a script under real PyTorch, in this process, and says how it ended."""

import contextlib
import io
import re
import warnings
from dataclasses import dataclass
from unittest import mock

import torch


@dataclass
class Ending:
    variables: dict
    backward_calls: int
    # The exception's text, without the numbers and names that depend on shapes and on the line.
    error: str | None
    node: str | None


def run_under_pytorch(source):
    variables = {"__name__": "__main__"}
    started, calls = [], []
    run_backward = torch.autograd.graph._engine_run_backward

    def watched(roots, *arguments, **options):
        calls.append(roots)
        pending, seen = [root.grad_fn for root in roots], set()
        while pending:
            node = pending.pop()
            if node is not None and node not in seen:
                seen.add(node)
                name = type(node).__name__
                node.register_prehook(lambda _, name=name: started.append(name))
                pending += [following for following, _ in node.next_functions]
        results = run_backward(roots, *arguments, **options)
        started.append(None)
        return results

    error = None
    torch.manual_seed(0)
    with (
        mock.patch.object(torch.autograd, "_engine_run_backward", watched),
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(),
        torch.enable_grad(),
    ):
        warnings.simplefilter("ignore")
        try:
            exec(source, variables)
        except Exception as raised:
            error = f"{type(raised).__name__}: " + re.sub(r"[\d\[(].*", "", str(raised), flags=re.DOTALL)
    return Ending(variables, len(calls), error, started[-1] if error and started else None)
