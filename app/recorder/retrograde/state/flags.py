"""Whether a tensor holds a NaN or an infinity. Off the CPU the answer comes later, so that nothing waits for it."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable

import torch

from ..pytorch.switch import native
from .readings import Readings
from .values import is_readable, local_part

# In the order of how bad it is. A tensor that holds both counts as NaN.
FINITE, INFINITE, NAN = range(3)
FLAG_NAMES = (None, "inf", "nan")

_SCANNED_TYPES = frozenset(
    {torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.complex128, torch.complex64}
)
_sum = native.TensorBase.sum
_is_grad_enabled = native.is_grad_enabled
_set_grad_enabled = native._set_grad_enabled
_count_modes = native._len_torch_dispatch_stack


def _flag_of(number: float) -> int:
    if math.isnan(number):
        return NAN
    return INFINITE if math.isinf(number) else FINITE


def is_finite_now(tensor: torch.Tensor) -> bool:
    """A quick look at a plain tensor on the CPU. It may say no to large finite numbers."""
    if tensor.dtype not in _SCANNED_TYPES or _count_modes():
        return True
    return cmath.isfinite(_sum(tensor.detach() if tensor.requires_grad else tensor).item())


def scan(readings: Readings, tensor: torch.Tensor, found: Callable[..., None], *details: object) -> None:
    """Calls `found(flag, *details)`, now or once the readings settle, unless all is finite. The tap must be off."""
    tensor = local_part(tensor)
    if tensor.dtype not in _SCANNED_TYPES or not is_readable(tensor) or _count_modes():
        return
    grad_mode = _is_grad_enabled()
    _set_grad_enabled(False)
    try:
        # On the CPU a sum is the quickest look, though it may overflow.
        if (tensor.is_cpu and cmath.isfinite(_sum(tensor).item())) or not tensor.numel():
            return
        real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        largest = torch.linalg.vector_norm(real, math.inf)
    finally:
        _set_grad_enabled(grad_mode)

    def receive(numbers: list[float]) -> None:
        if flag := _flag_of(numbers[0]):
            found(flag, *details)

    readings.ask(largest, receive)
