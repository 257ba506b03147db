"""Locals die after a warning, a logged traceback has the program's frames alone, and no thread is to be seen."""

import gc
import sys
import threading
import traceback
import weakref

import torch


def warn():
    hidden = torch.ones(3, requires_grad=True).exp()
    assert hidden.grad is None  # Warns, since `hidden` is no leaf.
    return weakref.ref(hidden)


def fail(size):
    hidden = torch.ones(3, requires_grad=True).exp()
    try:
        hidden.view(size, 2)
    except RuntimeError:
        traceback.print_exc(file=sys.stdout)
    return weakref.ref(hidden)


gc.disable()
print(warn()(), fail(2)(), threading.active_count(), sys.getrecursionlimit())
print(torch.autograd.functional.hessian(lambda x: x.sin().sum(), torch.ones(2), vectorize=True))
torch.func.grad(lambda x: x.sin().sum())(torch.ones(2))
torch.ones(2, requires_grad=True).sum().backward()
