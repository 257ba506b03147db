"""Records backward passes: the call, the order of nodes, Python code that runs inside, and the gradients.

The ops of built-in nodes are not recorded, since the engine has derivatives of its own.
"""

from __future__ import annotations

import sys
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch

from ..pytorch.nodes import AccumulateGrad, Node, walk
from ..pytorch.patches import Patches
from ..pytorch.switch import Tapping, is_recording, native
from ..state.recorder import BackwardCall, Recorder
from ..state.tensors import Tracked, layout_of, read_grad
from ..state.values import is_non_finite
from .hooks import HookObserver

_ENGINE_ARGUMENTS = ("tensors", "grad_tensors", "keep_graph", "create_graph", "inputs", "allow_unreachable")
_NAMED_STEPS = 4
_OWN_HOOK = -1  # The key of our hook in a node's dict of hooks. PyTorch's keys count up from 0.


class _NodeWatcher:
    """The hooks on nodes. They may outlive a recording, so they refer to the running one only through this."""

    observer: BackwardObserver | None = None

    def entered(self, gradients: tuple[torch.Tensor | None, ...]) -> None:
        if self.observer is not None:
            self.observer.node_entered(gradients)

    def left(self, gradients: tuple[torch.Tensor | None, ...], _received: object) -> None:
        if self.observer is not None:
            self.observer.node_left(gradients)


_WATCHER = _NodeWatcher()
_watch_entry = _WATCHER.entered
# The hook for a node that the engine cannot differentiate, and so needs PyTorch's gradients for.
watch_gradients = _WATCHER.left


class _EngineProxy:
    def __init__(self, engine: Any, observer: BackwardObserver, hooks: HookObserver) -> None:
        self._engine = engine
        self._observer = observer
        self._hooks = hooks

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        return self._observer.run(self._engine.run_backward, args, kwargs)

    def queue_callback(self, callback: Callable[[], None]) -> Any:
        return self._engine.queue_callback(self._hooks.wrap("callback", callback))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)


class BackwardObserver:
    def __init__(self, recorder: Recorder, patches: Patches, hooks: HookObserver) -> None:
        self._hooks = hooks
        self._recorder = recorder
        self._implicit_seeds: set[int] = set()
        variable: Any = torch.autograd.Variable
        patches.replace(variable, "_execution_engine", _EngineProxy(variable._execution_engine, self, hooks))
        patches.wrap(torch.autograd, "_make_grads", self._make_seeds)
        # Nodes of every type send their hook registrations through this function.
        patches.wrap(torch.autograd.Function, "_register_hook", self._register_node_hook)
        _WATCHER.observer = self

    def stop(self) -> None:
        _WATCHER.observer = None

    def _register_node_hook(self, original: Callable[..., Any], hooks: Any, hook: Any) -> Any:
        if hook is not _watch_entry and hook is not watch_gradients:
            return original(hooks, self._hooks.wrap("node", hook))
        hooks = OrderedDict() if hooks is None else hooks
        if hooks and _OWN_HOOK not in hooks:
            others = list(hooks.items())
            hooks.clear()
            hooks.update([(_OWN_HOOK, hook), *others])
        hooks[_OWN_HOOK] = hook
        return hooks, None

    def _make_seeds(self, original: Callable[..., Any], roots: Any, seeds: Any, *args: Any, **kwargs: Any) -> Any:
        """Makes the seeds that the caller left out, and raises for a root or seed of the wrong shape."""
        if not is_recording():
            return original(roots, seeds, *args, **kwargs)
        recorder = self._recorder
        try:
            with Tapping(False):
                made = original(roots, seeds, *args, **kwargs)
        except Exception as error:
            with recorder.observing():
                caller = sys._getframe(2)
                options = caller.f_locals
                event = self._call_event(
                    {
                        "tensors": roots,
                        "grad_tensors": seeds,
                        "inputs": options.get("inputs_tuple", options.get("inputs")),
                        "keep_graph": options.get("retain_graph") or options.get("create_graph"),
                        "create_graph": options.get("create_graph"),
                        "allow_unreachable": options.get("allow_unused"),
                        "accumulate_grad": caller.f_code.co_name == "backward",
                    }
                )
                recorder.emit({**event, "error": recorder.failure(error, in_autograd=True), "body": []})
            raise
        self._implicit_seeds.update(id(new) for new, given in zip(made, seeds) if given is None and new is not None)
        return made

    def run(self, run_backward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recorder = self._recorder
        call = BackwardCall(is_recorded=False)
        outer_call = recorder.thread.backward
        event: dict[str, Any] = {}
        if recorder.active and is_recording():
            with recorder.observing():
                event = self._begin(call, {**dict(zip(_ENGINE_ARGUMENTS, args)), **kwargs})
        recorder.thread.backward = call
        if not call.is_recorded:
            try:
                with Tapping(False):
                    return run_backward(*args, **kwargs)
            finally:
                recorder.thread.backward = outer_call
        outer_block = recorder.open_block()
        recorder.block.events = call.events
        recorder.backward_calls.append(call)
        results = None
        try:
            with Tapping(False):
                results = run_backward(*args, **kwargs)
            return results
        except BaseException as error:
            event["error"] = recorder.failure(error, in_autograd=True)
            raise
        finally:
            recorder.thread.backward = outer_call
            recorder.backward_calls.remove(call)
            with recorder.observing():
                self._end(call, event, results, is_outermost=outer_call is None)
            event["body"] = recorder.close_block(outer_block)
            recorder.emit(event)

    def _call_event(self, options: dict[str, Any]) -> dict[str, Any]:
        tensors = self._recorder.tensors
        seeds = [None if id(seed) in self._implicit_seeds else seed for seed in options["grad_tensors"]]
        self._implicit_seeds.difference_update(map(id, options["grad_tensors"]))
        inputs = options.get("inputs")
        return self._recorder.event(
            "backward",
            roots=[self._endpoint(root) for root in options["tensors"]],
            seeds=tensors.use_all(seeds),
            inputs=[self._endpoint(each) for each in inputs] if isinstance(inputs, (tuple, list)) else [],
            keep_graph=bool(options.get("keep_graph")),
            create_graph=bool(options.get("create_graph")),
            allow_unused=bool(options.get("allow_unreachable")),
            accumulate=bool(options.get("accumulate_grad")),
        )

    def _endpoint(self, value: Any) -> dict[str, Any]:
        """A root or an input is a tensor or a GradientEdge."""
        if isinstance(value, torch.Tensor):
            return {"tensor": self._recorder.tensors.use(value)}
        if type(value.node) is AccumulateGrad:
            return {"tensor": self._recorder.tensors.use(value.node.variable)}
        return {"node": self._recorder.node_id(value.node), "output": value.output_nr}

    def _begin(self, call: BackwardCall, options: dict[str, Any]) -> dict[str, Any]:
        recorder = self._recorder
        recorder.shared_memory.before_backward()
        event = self._call_event(options)
        for node in walk([node for root in options["tensors"] if (node := _root_node(root)) is not None]):
            node.register_prehook(_watch_entry)
            if type(node) is AccumulateGrad:
                call.leaves[id(node.variable)] = node.variable
                recorder.tensors.use(node.variable)
        if recorder.steps.current.number < _NAMED_STEPS:
            recorder.names.search_stack(sys._getframe())
        call.is_recorded = True
        return event

    def node_entered(self, gradients: tuple[torch.Tensor | None, ...]) -> None:
        recorder = self._recorder
        call = recorder.running_call()
        if call is None:
            return
        try:
            node = native._current_autograd_node()
            call.order.append((recorder.node_id(node), type(node)))
            with native.DisableTorchFunction():
                for gradient in gradients:
                    if gradient is not None and is_non_finite(gradient):
                        call.non_finite.append(len(call.order) - 1)
                        if type(node) is AccumulateGrad:
                            call.non_finite_leaves.add(id(node.variable))
                        break
        except Exception:
            recorder.note_problem()

    def node_left(self, gradients: tuple[torch.Tensor | None, ...]) -> None:
        recorder = self._recorder
        call = recorder.running_call()
        if call is None:
            return
        with recorder.observing():
            copy = recorder.tensors.copy_values
            given = [None if each is None else {"layout": layout_of(each), "values": copy(each)} for each in gradients]
            call.node_gradients.append({"node": recorder.node_id(native._current_autograd_node()), "gradients": given})

    def _end(self, call: BackwardCall, event: dict[str, Any], results: Any, is_outermost: bool) -> None:
        recorder = self._recorder
        event.update(order=call.order, non_finite=call.non_finite, node_gradients=call.node_gradients)
        recorder.steps.current.nested_events += len(call.order) // 8
        if call.non_finite_leaves:
            recorder.steps.pin_first_non_finite()
        if is_outermost:
            recorder.step_is_over = True
            recorder.shared_memory.after_backward(event["keep_graph"])
        if "error" in event:
            recorder.names.search_stack(sys._getframe())
        elif not event["accumulate"]:
            event["results"] = [None if each is None else self._result(each, event) for each in results]
        elif is_outermost or recorder.thread.backward is None:
            event["gradients"] = [entry for leaf in call.leaves.values() if (entry := self._leaf_gradient(call, leaf))]
            event["reduced"] = _is_distributed()
        else:
            recorder.thread.backward.leaves.update(call.leaves)
            recorder.thread.backward.non_finite_leaves.update(call.non_finite_leaves)

    def _result(self, gradient: torch.Tensor, event: dict[str, Any]) -> dict[str, Any]:
        tensors = self._recorder.tensors
        tracked: Tracked = tensors.known.get(id(gradient)) or tensors.bind(gradient, event["stack"])
        return {**tensors.describe(gradient, tracked), "values": tensors.copy_values(gradient)}

    def _leaf_gradient(self, call: BackwardCall, leaf: torch.Tensor) -> dict[str, Any] | None:
        tensors = self._recorder.tensors
        gradient = read_grad(leaf)
        tracked = tensors.known.get(id(leaf))
        if gradient is None or tracked is None:
            return None
        non_finite = id(leaf) in call.non_finite_leaves
        return {"tensor": tracked, "values": tensors.copy_values(gradient), "non_finite": non_finite}


def _root_node(root: Any) -> Node:
    if not isinstance(root, torch.Tensor):
        return root.node
    try:
        return root.grad_fn
    except RuntimeError:
        return None  # A view that may not be rebuilt. The engine is about to raise the same.


def _is_distributed() -> bool:
    """Whether other ranks may have had a part in the gradients."""
    distributed = torch.distributed
    return distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1
