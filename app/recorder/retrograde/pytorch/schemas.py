"""What the recorder needs to know of an op, worked out once from its schema."""

from __future__ import annotations

import enum
import functools
import pkgutil
import re
import sys
from typing import Any

import torch

from .switch import native

_PLAIN_TYPES = ("int", "float", "bool", "str", "number", "Scalar", "Device", "Layout", "MemoryFormat", "complex")
_UNINITIALISED = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
_UNMARKED_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
_ENUMS = ("ScalarType", "Layout", "MemoryFormat")
_ENUM_DEFAULTS = {
    ("ScalarType", 4): torch.int64,
    ("Layout", 0): torch.strided,
    ("MemoryFormat", 0): torch.contiguous_format,
}
_SELECTING = ("index", "index_select", "gather", "take", "embedding")
_OVERWRITING = ("copy_", "fill_", "zero_")
_SPECIAL = ("lift_fresh", "set_", "_local_scalar_dense", "detach_")
# From finite numbers these give finite ones, short of an overflow, which does not hang on how anything is rounded.
_TAME = frozenset("add sub mul neg addmm mm bmm sigmoid tanh relu gelu silu clone sum convolution".split())
_COLLECTIVES = ("c10d", "_c10d_functional")
# Collectives whose first argument is only room for the result.
_RECEIVING = re.compile(r"c10d::_?(allgather|reduce_scatter|alltoall|gather|scatter|recv).*")
_ZEROED = ("zeros", "zeros_like", "new_zeros")
# The position of the first result that only the op's own backward kernel reads. It may be padded with infinities.
_WORKSPACES = {
    "_scaled_dot_product_flash_attention": 1,
    "_scaled_dot_product_efficient_attention": 1,
    "_scaled_dot_product_cudnn_attention": 1,
    "_cudnn_rnn": 3,
    "cudnn_batch_norm": 3,
}
# The engine computes those ops only while these arguments are zero or empty.
_BEYOND_THE_ENGINE = ("dropout_p", "dropout", "proj_size", "batch_sizes")
# The position of a number that steers a scaler. The engine may round otherwise, so it is recorded when next read.
_SCALER_STATE = {"_amp_foreach_non_finite_check_and_unscale_": 1, "_amp_update_scale_": 0}
# The CPU comes last, since a call on any other device may have a scalar there.
_BACKENDS = ("PrivateUse1", "XPU", "MPS", "CUDA", "CPU")
_BACKEND_KEYS = {name: native._parse_dispatch_key(name) for name in _BACKENDS}


@functools.cache
def engine_ops() -> dict[str, list[str]]:
    """The ops that the engine computes itself. The results and gradients of all others are recorded.

    An op is marked "complex" if it also takes such tensors, and "unstable" if the replay needs its results.
    """
    lines = (pkgutil.get_data(__package__, "engine_ops.txt") or b"").decode().splitlines()
    return {name: marks for name, *marks in map(str.split, lines)}


class Reads(enum.IntEnum):
    """How much of a tensor an op reads. False and True stand for the first two."""

    NOTHING = 0
    ALL = 1
    PART = 2
    OLD_VALUES = 3  # It updates the tensor in place.


class OpSchema:
    def __init__(self, op: Any) -> None:
        schema = op._schema
        namespace, _, base = schema.name.partition("::")
        qualified = f"{schema.name}.{schema.overload_name}" if schema.overload_name else schema.name
        arguments = schema.arguments
        types = [str(argument.type) for argument in arguments]
        is_aten = namespace == "aten"

        self.op = op
        self._qualified = qualified
        self.call = op._op
        self.base = base if is_aten else schema.name
        self.name: str = qualified.removeprefix("aten::")
        self.argument_names = [argument.name for argument in arguments]
        self.keywords = [argument.name for argument in arguments if argument.kwarg_only]
        self.defaults = [_default_of(argument) for argument in arguments]
        self.written = [
            i for i, argument in enumerate(arguments) if argument.alias_info and argument.alias_info.is_write
        ]
        self.is_view = base in _UNMARKED_VIEWS or (not self.written and any(r.alias_info for r in schema.returns))
        self.first_workspace = _WORKSPACES.get(self.base, sys.maxsize)
        is_fused = self.base in _WORKSPACES
        self.opaque_if = [i for i, name in enumerate(self.argument_names) if is_fused and name in _BEYOND_THE_ENGINE]
        self.is_random = torch.Tag.nondeterministic_seeded in op.tags and "attention" not in base and not is_fused
        self.selects = is_aten and base in _SELECTING and not self.written
        self.overwrites = is_aten and (base in _OVERWRITING or self.is_random)
        # For each argument that can hold tensors: its position, and how much of it the op reads.
        self.tensors = [(i, self._reads(i)) for i, kind in enumerate(types) if "Tensor" in kind]
        # Objects such as storages and process groups, which an event must not keep alive.
        self.foreign = [i for i, t in enumerate(types) if "Tensor" not in t and not any(p in t for p in _PLAIN_TYPES)]
        self.is_uninitialised = is_aten and base in _UNINITIALISED
        self.is_zeroed = is_aten and base in _ZEROED
        self.scaler_state_at = _SCALER_STATE.get(self.base)
        is_copy = self.base in ("_to_copy", "copy_")
        self.non_blocking_at = self.argument_names.index("non_blocking") if is_copy else None
        self.is_collective = namespace in _COLLECTIVES
        self.is_opaque = self.name not in engine_ops()
        marks = engine_ops().get(self.name, [])
        self.takes_complex = "complex" in marks
        self.only_changes_layout = self.is_view or torch.Tag.inplace_view in op.tags
        self.makes_values = not (self.is_view or self.is_uninitialised or self.is_collective)
        self.may_write = bool(self.written) or "batch_norm" in base or self.is_collective
        self.is_composite = is_composite(qualified)
        self.may_be_composite = _has_kernel(qualified, "CompositeImplicitAutograd")
        casts = (f"Autocast{backend}" for backend in _BACKENDS)
        self.autocast_keys = [native._parse_dispatch_key(key) for key in casts if _has_kernel(qualified, key)]
        self.may_redispatch = self.may_be_composite or bool(self.autocast_keys)
        takes_numbers = is_aten and native._should_allow_numbers_as_tensors(base)
        required = [i for i, argument in enumerate(arguments) if types[i] == "Tensor" and not argument.kwarg_only]
        self.refuses_numbers_at = [] if takes_numbers else required
        self.keeps_results = self.is_random or self.is_opaque or "unstable" in marks
        self.returns_many = len(schema.returns) != 1 or str(schema.returns[0].type) != "Tensor"
        self.is_tame = base.removesuffix("_") in _TAME
        is_special = self.keeps_results or self.is_uninitialised or self.foreign or base in _SPECIAL
        is_special = is_special or is_fused or self.is_zeroed
        writes_result = not self.may_write or (
            self.written == [0] and not self.only_changes_layout and not self.overwrites
        )
        has_named_tensor = any(arguments[position].kwarg_only for position, _ in self.tensors)
        self.can_repeat = is_aten and writes_result and not is_special and not has_named_tensor

    def _reads(self, position: int) -> Reads:
        if position == 0 and _RECEIVING.fullmatch(self.base):
            return Reads.NOTHING
        if position in self.written:
            is_replaced = self.overwrites or self.base.endswith("index_put_") or not self.base.endswith("_")
            return Reads.NOTHING if is_replaced else Reads.OLD_VALUES
        if self.is_view or (self.selects and position == 0):
            return Reads.PART
        return Reads.NOTHING if self.base.endswith("_like") or self.base.startswith("new_") else Reads.ALL

    def has_kernel(self, key: str) -> bool:
        return _has_kernel(self._qualified, key)

    def is_composite_for(self, keys: Any) -> bool:
        """Whether the device of a call with these dispatch keys lacks a kernel that other devices have."""
        if not self.may_be_composite:
            return False
        backend = next((name for name, key in _BACKEND_KEYS.items() if keys.has(key)), None)
        return backend is None or not self.has_kernel(backend)

    def positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """All arguments in schema order."""
        values = [*args, *self.defaults[len(args) :]]
        for name, value in kwargs.items():
            values[self.argument_names.index(name)] = value
        return values


def _default_of(argument: Any) -> Any:
    """A schema gives enumerations as integers."""
    kind = str(argument.real_type).removeprefix("Optional[").removesuffix("]")
    return _ENUM_DEFAULTS.get((kind, argument.default_value)) if kind in _ENUMS else argument.default_value


def _has_kernel(qualified_name: str, key: str) -> bool:
    return bool(native._dispatch_has_kernel_for_dispatch_key(qualified_name, key))


def is_composite(qualified_name: str) -> bool:
    """Whether autograd sees only the ops that this one is written in, on every device."""
    is_written_in_ops = _has_kernel(qualified_name, "CompositeImplicitAutograd")
    return is_written_in_ops and not any(_has_kernel(qualified_name, backend) for backend in _BACKENDS)
