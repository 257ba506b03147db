"""The ATen ops that eager mode would run for a graph of Dynamo's, found by running it on fake tensors.

That happens in a thread of its own, which has its own grad mode, autocast cache, hooks and count of nodes, and with
a fake mode of its own. So neither the program nor the compiler sees it.
"""

from __future__ import annotations

import contextlib
import threading
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from .graphs import Graph, GraphOp, Ref, TensorType, elements_of, schema_of, static_inputs
from .switch import set_tapping

# These only say how to compile their first argument, which is a graph.
_WRAPPERS = ("tag_activation_checkpoint", "wrap", "hints_wrapper")


class Untraceable(Exception):
    """Its text says what the graph holds."""


def trace_source(module: tuple[Any, Any], inputs: tuple[Any, ...]) -> Graph:
    """`module` comes from copy_of(), and `inputs` begin with its static ones. Raises whatever stops it."""
    devices = {"cpu", *(each.device.type for each in inputs if isinstance(each, torch.Tensor))} - {"meta"}
    casts = {kind: torch.get_autocast_dtype(kind) for kind in devices if torch.is_autocast_enabled(kind)}
    grad_mode = torch.is_grad_enabled()
    outcome: list[Graph | Exception] = []

    def run() -> None:
        set_tapping(False)
        for kind, dtype in casts.items():
            torch.set_autocast_enabled(kind, True)
            torch.set_autocast_dtype(kind, dtype)
        try:
            outcome.append(_Tracer().trace(module, inputs, grad_mode))
        except Exception as error:
            outcome.append(error.with_traceback(None))
        finally:
            torch.clear_autocast_cache()

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    result = outcome.pop()
    if isinstance(result, Exception):
        raise result
    return result


def is_wrapped_float(value: Any) -> bool:
    """How Dynamo passes a Python float that changes from call to call."""
    is_scalar = type(value) is torch.Tensor and value.dtype is torch.float64 and not value.dim()
    return is_scalar and value.is_cpu and not value.requires_grad


class _Tracer(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.graph = Graph()
        self.site: str | None = None
        self.floats: dict[int, float] = {}
        self.statics: dict[int, torch.Tensor] = {}
        self._names: dict[int, str] = {}
        self._held: list[torch.Tensor] = []  # Keeps their ids apart.

    def trace(self, module: tuple[Any, Any], inputs: tuple[Any, ...], grad_mode: bool) -> Graph:
        floats = [each.item() if is_wrapped_float(each) else None for each in inputs]
        with FakeTensorMode(allow_non_fake_inputs=True):
            fakes = [_stand_in(each) if isinstance(each, torch.Tensor) else each for each in inputs]
            self.floats = {id(fake): number for fake, number in zip(fakes, floats) if number is not None}
            self.graph.inputs = [self._name(each) if isinstance(each, torch.Tensor) else "" for each in fakes]
            statics = static_inputs(module[0])
            self.statics = dict(zip(map(id, statics), fakes))
            torch.set_grad_enabled(grad_mode)
            with self:
                results = _Interpreter(*module, self).run(*fakes[len(statics) :])
        self.graph.outputs = [self._names.get(id(each)) for each in results]
        # Autograd detaches each result that it saves.
        used = {*self.graph.outputs, *(name for op in self.graph.ops for name in op.reads())}
        self.graph.ops = [op for op in self.graph.ops if op.name != "detach" or op.results[0] in used]
        return self.graph

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op.namespace == "prim":  # PyTorch asks a fake tensor for its device so, where it cannot take an exception.
            return result
        results = list(result) if isinstance(result, (tuple, list)) else [result]
        schema = schema_of(op)
        if schema.written or any(isinstance(each, torch.Tensor) for each in results):
            values = [self._argument(value) for value in schema.positional(args, kwargs or {})]
            names = [self._name(each) if isinstance(each, torch.Tensor) else None for each in results]
            self.graph.ops.append(GraphOp(schema.name, values, names, schema, self.site, None, torch.is_grad_enabled()))
        return result

    def _name(self, tensor: torch.Tensor) -> str:
        if id(tensor) not in self._names:
            name = self._names[id(tensor)] = f"value_{len(self._held)}"
            self._held.append(tensor)
            sizes, strides = (", ".join(map(str, each)) for each in (tensor.shape, tensor.stride()))
            dtype = str(tensor.dtype).removeprefix("torch.")
            self.graph.tensors[name] = TensorType(dtype, sizes, strides, tensor.device.type)
        return self._names[id(tensor)]

    def _argument(self, value: Any) -> Any:
        if isinstance(value, (tuple, list)):
            return [self._argument(item) for item in value]
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in self._names:
            with torch._C._DisableTorchDispatch():
                self.graph.constants[self._name(value)] = None if isinstance(value, FakeTensor) else elements_of(value)
        return Ref(self._names[id(value)])


def _stand_in(tensor: torch.Tensor) -> torch.Tensor:
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise Untraceable(f"a {type(tensor).__name__}")
    fake = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)
    if tensor.requires_grad and not tensor.is_leaf:
        return fake.copy_(torch.empty_like(fake, requires_grad=True))
    return fake.requires_grad_(tensor.requires_grad)


class _Interpreter(torch.fx.Interpreter):
    def __init__(self, module: torch.fx.GraphModule, graph: torch.fx.Graph, tracer: _Tracer) -> None:
        super().__init__(module, graph=graph)
        self.extra_traceback = False
        self._tracer = tracer

    def run_node(self, node: torch.fx.Node) -> Any:
        self._tracer.site = node.name
        try:
            return super().run_node(node)
        except Exception:
            self._restore_settings(node)
            raise

    def _restore_settings(self, failed: torch.fx.Node) -> None:
        """A block such as `sdpa_kernel` switches settings of the whole process, and later nodes switch them back."""
        node = failed.next
        while node.op != "root":
            if node.op == "call_function" and not node.all_input_nodes and "example_value" not in node.meta:
                with contextlib.suppress(Exception):
                    super().run_node(node)
            node = node.next

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        value = super().get_attr(target, args, kwargs)
        return self._tracer.statics.get(id(value), value)

    def call_method(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target == "item" and id(args[0]) in self._tracer.floats:
            return self._tracer.floats[id(args[0])]
        return super().call_method(target, args, kwargs)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if not isinstance(target, torch._ops.HigherOrderOperator):
            return super().call_function(target, args, kwargs)
        if target.name() not in _WRAPPERS:
            raise Untraceable(target.name())
        operands = args[1] if target.name() == "hints_wrapper" else args[1:]
        return _Interpreter(args[0], args[0].graph, self._tracer).run(*operands)
