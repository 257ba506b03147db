"""The names that are private to PyTorch and that the recorder cannot do without. Any release may drop one.

This module uses none of them, so it can be imported before they are checked.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterable

_NATIVE = """
    DisableTorchFunction DispatchKey.CompositeImplicitAutograd DispatchKeySet.has DispatchKeySet.remove
    DispatchKeySet.highestPriorityTypeId ScriptModule._create_method_from_trace
    ScriptModule._create_method_from_trace_with_dict TensorBase.data TensorBase.grad TensorBase.grad_fn
    TensorBase.requires_grad TensorBase.sum TensorBase._base TensorBase._version TensorBase._is_view
    TensorBase._backward_hooks TensorBase._post_accumulate_grad_hooks TensorBase._make_subclass _DisableAutocast
    _DisableTorchDispatch _FunctionBase.saved_tensors _TorchDispatchModeKey.FAKE _TorchDispatchModeKey.PROXY
    _are_functorch_transforms_active _autograd.SavedTensor _autograd._enable_record_function
    _autograd._profiler_enabled _autograd._unsafe_set_version_counter _create_function_from_trace
    _create_function_from_trace_with_dict _create_graph_by_tracing _current_autograd_node _dispatch_get_all_op_names
    _dispatch_has_kernel_for_dispatch_key _dispatch_library _dispatch_tls_is_dispatch_key_included
    _dispatch_tls_set_dispatch_key_included _functions.AccumulateGrad _get_dispatch_mode _has_storage
    _is_fwd_grad_enabled _is_tracing _len_torch_dispatch_stack _parse_dispatch_key _set_grad_enabled
    _current_graph_task_id _should_allow_numbers_as_tensors is_grad_enabled is_inference_mode_enabled
    _dynamo.eval_frame.set_eval_frame
"""
# Each is a module, a colon, and a path of attributes.
NAMES = [
    *(f"torch:_C.{name}" for name in _NATIVE.split()),
    *(f"torch:ops.aten.detach.default.{name}" for name in ("_op", "_op_dk", "_schema", "redispatch")),
    "torch:ops.aten.detach._overload_names",
    "torch:ops.aten.detach._qualified_op_name",
    "torch:_ops.OpOverloadPacket",
    "torch:_tensor_str._str",
    "torch:nn.Module._call_impl",
    "torch:overrides.get_default_nowrap_functions.cache_clear",
    "torch._vmap_internals:_vmap",
    "torch.autograd:Function._register_hook",
    "torch.autograd:Variable._execution_engine.run_backward",
    "torch.autograd:_make_grads",
    "torch.autograd.function:BackwardCFunction",
    "torch.utils.checkpoint:_CheckpointFrame",
    "torch.utils.checkpoint:_StopRecomputationError",
    "torch.utils.checkpoint:_checkpoint_hook",
    "torch.utils.checkpoint:_recomputation_hook",
]
# Checked when the program imports Dynamo.
DYNAMO_NAMES = [
    "torch._dynamo:convert_frame._compile",
    "torch._dynamo:eval_frame.skip_code",
    "torch._dynamo:guards.CheckFunctionManager",
    "torch._dynamo:output_graph.OutputGraph.call_user_compiler",
    "torch._dynamo:output_graph.OutputGraph.compile_subgraph",
    "torch._dynamo:set_stance",
]


class MissingName(Exception):
    """Its text is a clause about PyTorch."""


def require(names: Iterable[str]) -> None:
    for name in names:
        module, _, path = name.partition(":")
        try:
            found: object = sys.modules.get(module) or importlib.import_module(module)
            for attribute in path.split("."):
                found = getattr(found, attribute)
        except (ImportError, AttributeError):
            raise MissingName(f"it lacks {module}.{path}") from None
