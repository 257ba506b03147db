"""Records backward passes: the call, the order of nodes, Python code that runs inside, and the gradients.

The ops of built-in nodes are not recorded, since the engine has derivatives of its own.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..pytorch.nodes import AccumulateGrad, Node, walk
from ..pytorch.patches import Patches
from ..pytorch.switch import Tapping, is_recording, native
from ..pytorch.tap import TAP
from ..source.stacks import Stack
from ..state.flags import FLAG_NAMES, NAN, scan
from ..state.recorder import BackwardCall, Recorder
from ..state.tensors import read_grad
from ..state.tracked import Tracked, layout_of
from .hooks import HookObserver
from .node_runs import OWN_HOOKS, NodeObserver

_ENGINE_ARGUMENTS = ("tensors", "grad_tensors", "keep_graph", "create_graph", "inputs", "allow_unreachable")
_NAMED_SEGMENTS = 4
_OWN_FRAMES = 32  # More than the recorder puts between a backward call and one inside it.


class _Hooks(dict[int, Any]):
    """Cheaper than PyTorch's OrderedDict. The handle of a hook that is added later needs a weak reference to it."""

    __slots__ = ("__weakref__",)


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
        self._register = torch.autograd.Function._register_hook
        patches.replace(torch.autograd.Function, "_register_hook", staticmethod(self._register_node_hook))
        self._nodes = NodeObserver(recorder)

    def stop(self) -> None:
        self._nodes.stop()

    def _register_node_hook(self, hooks: Any, hook: Any) -> Any:
        key = OWN_HOOKS.get(id(hook))
        if key is None:
            return self._register(hooks, self._hooks.wrap("node", hook) if self._recorder.active else hook)
        if hooks is None:
            hooks = _Hooks()
            hooks[key] = hook
            return hooks, None
        others = list(hooks.items()) if key not in hooks else ()
        if others:  # Ours come first. PyTorch reads the dict in the order of insertion, whatever an OrderedDict says.
            hooks.clear()
        hooks[key] = hook
        if others:
            hooks.update(others)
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
                recorder.arrive()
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
        own_call, outer_call = recorder.thread.backward, recorder.enclosing_call()
        if outer_call is not None and outer_call.task < 0:
            outer_call.task = native._current_graph_task_id()
        is_outermost = outer_call is None and recorder.thread.body is None
        options = {**dict(zip(_ENGINE_ARGUMENTS, args)), **kwargs}
        call = BackwardCall(outer_call)
        event: dict[str, Any] = {}
        stack = None
        if recorder.is_watching() and (is_recording() or TAP.listener is None):
            is_tapped = is_recording() and not self._is_compiled()
            with recorder.observing():
                stack = recorder.here()
                event = self._begin(call, options, stack, is_outermost, is_tapped)
        recorder.thread.backward = call
        recorder.backward_calls.append(call)
        outer_block = None
        if call.is_recorded:
            outer_block = recorder.open_block()
            recorder.block.events = call.events
            if is_outermost:
                recorder.backward_events = call.events
        first_new_tensor = next(recorder.tensors.numbers)
        results = None
        has_failed = False
        try:
            with Tapping(False), contextlib.nullcontext() if is_outermost else _room_to_recurse():
                results = run_backward(*args, **kwargs)
            return results
        except BaseException as error:
            has_failed = True
            if stack is not None:
                event["error"] = recorder.failure(error, in_autograd=True)
            raise
        finally:
            recorder.thread.backward = own_call
            recorder.backward_calls.remove(call)
            if recorder.backward_events is call.events:
                recorder.backward_events = None
            if outer_call is not None and options.get("accumulate_grad") and not call.is_recorded:
                outer_call.leaves.update(call.leaves)
            if stack is not None and is_outermost:
                with recorder.observing():
                    self._tell_listeners(call, options, stack, has_failed)
            if call.is_recorded:
                with recorder.observing():
                    self._end(call, event, results, is_outermost)
                self._emit(call, event, recorder.close_block(outer_block), first_new_tensor)
            if stack is not None and is_outermost:
                recorder.scaled = False
                recorder.after_backward(has_failed or bool(call.leaf_flags))

    def _is_compiled(self) -> bool:
        """Compiled autograd would trace the recorder's hooks."""
        compiler = sys.modules.get("torch._dynamo.compiled_autograd")
        is_enabled = bool(getattr(compiler, "compiled_autograd_enabled", False))
        if is_enabled:
            self._recorder.note_unseen("compiled_autograd")
        return is_enabled

    def _emit(self, call: BackwardCall, event: dict[str, Any], body: list[Any], first_new_tensor: int) -> None:
        """Only the graph held a tensor that died during the pass. The replay's graph must be its last holder too."""
        is_early = [type(each) is int and 0 < each < first_new_tensor for each in body]
        event["body"] = [each for each, early in zip(body, is_early) if not early]
        for each in [*call.events_before, *(each for each, early in zip(body, is_early) if early), event]:
            self._recorder.emit(each)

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

    def _begin(
        self, call: BackwardCall, options: dict[str, Any], stack: Stack, is_outermost: bool, is_tapped: bool
    ) -> dict[str, Any]:
        recorder = self._recorder
        accumulates = bool(options.get("accumulate_grad"))
        recorder.raw_memory.check_all()
        if is_outermost:
            recorder.iterations.begin_backward(stack, accumulates)
        event = {}
        if is_tapped:
            recorder.shared_memory.before_backward()
            event = {**self._call_event(options), "scaled": recorder.scaled or None}
        roots = _tensors_among(options["tensors"])
        nodes = walk([node for root in options["tensors"] if (node := _root_node(root)) is not None])
        leaves = [node.variable for node in nodes if type(node) is AccumulateGrad]
        call.leaves = {id(leaf): leaf for leaf in leaves}
        if is_tapped:
            self._nodes.watch(nodes)
            recorder.tensors.use_all(leaves)
            for root in roots:
                scan(recorder.readings, root, _flag_root, call)
        if is_outermost:
            if recorder.segments.current.number < _NAMED_SEGMENTS:
                recorder.names.search_stack(sys._getframe())
            for listener in recorder.iterations.listeners:
                listener.backward_begins(roots, nodes, _asked_for(call, options), accumulates, stack)
        call.is_recorded = is_tapped
        return event

    def _tell_listeners(self, call: BackwardCall, options: dict[str, Any], stack: Stack, has_failed: bool) -> None:
        recorder = self._recorder
        if not has_failed:
            recorder.ending.note_progress()
        roots = _tensors_among(options["tensors"])
        leaves = [] if has_failed else _asked_for(call, options)
        for listener in recorder.iterations.listeners:
            listener.backward_ended(roots, leaves, bool(options.get("accumulate_grad")), stack)
        if not call.is_recorded:
            recorder.readings.settle()

    def _end(self, call: BackwardCall, event: dict[str, Any], results: Any, is_outermost: bool) -> None:
        recorder = self._recorder
        segment = recorder.segments.current
        event.update(order=call.order, node_gradients=call.node_gradients, flags=lambda: _flags_of(call))
        segment.nested_events += len(call.order) // 8
        outer_call = call.outer
        is_complete = "error" not in event
        if not is_complete:
            recorder.names.search_stack(sys._getframe())
        elif not event["accumulate"]:
            event["results"] = [None if each is None else self._result(each, event) for each in results]
        elif outer_call is not None:
            outer_call.leaves.update(call.leaves)
        gives_gradients = is_complete and event["accumulate"] and outer_call is None
        gradients = self._leaf_gradients(call) if gives_gradients else []
        has_copied = segment.copies_all
        if has_copied:
            self._copy_gradients(gradients)
        if is_outermost:
            recorder.shared_memory.after_backward(event["keep_graph"])
            recorder.readings.settle()
            self._judge(call)
        if segment.copies_all and not has_copied:
            self._copy_gradients(gradients)
        if gives_gradients:
            event["gradients"] = [entry for entry, _, _ in gradients]
            event["reduced"] = _is_distributed()
        for entry, leaf, gradient in gradients:
            entry["non_finite"] = call.leaf_flags.get(id(leaf))
            segment.wanted_bytes += 0 if "values" in entry else gradient.numel() * gradient.element_size()
        call.leaves = {}

    def _judge(self, call: BackwardCall) -> None:
        """The flags are in, and the weights are still unchanged."""
        recorder = self._recorder
        segment = recorder.segments.current
        if not call.root_flag and not call.leaf_flags and not _births(call):
            return
        births = tuple((call.places[position], edge, flag) for position, edge, flag in _births(call)[:2])
        segment.backward_incidents.append((call.root_flag, bool(call.leaf_flags), births))
        begins_with_overflow = not call.root_flag and (not births or births[0][2] != NAN)
        segment.is_overflow = segment.is_overflow and recorder.scaled and begins_with_overflow
        recorder.copies.flag_parameters()
        if recorder.segments.wants_values_of_incident():
            recorder.copies.capture()
        recorder.readings.settle()

    def _result(self, gradient: torch.Tensor, event: dict[str, Any]) -> dict[str, Any]:
        tensors = self._recorder.tensors
        tracked: Tracked = tensors.known.get(id(gradient)) or tensors.bind(gradient, event["stack"])
        return {**tensors.describe(gradient, tracked), "values": tensors.copies.of(gradient)}

    def _leaf_gradients(self, call: BackwardCall) -> list[tuple[dict[str, Any], torch.Tensor, torch.Tensor]]:
        known = self._recorder.tensors.known
        found = ((leaf, read_grad(leaf)) for leaf in call.leaves.values() if id(leaf) in known)
        return [({"tensor": known[id(leaf)]}, leaf, gradient) for leaf, gradient in found if gradient is not None]

    def _copy_gradients(self, gradients: list[tuple[dict[str, Any], torch.Tensor, torch.Tensor]]) -> None:
        for entry, _, gradient in gradients:
            entry["values"] = self._recorder.copies.of(gradient)
            if gradient.is_complex():  # Its stored values are pairs of reals, and do not tell its type.
                entry["layout"] = layout_of(gradient)


@contextlib.contextmanager
def _room_to_recurse() -> Iterator[None]:
    """Backward calls may nest hundreds deep, and the recorder's frames must not use up the program's allowance."""
    sys.setrecursionlimit(sys.getrecursionlimit() + _OWN_FRAMES)
    try:
        yield
    finally:
        with contextlib.suppress(RecursionError, ValueError):
            sys.setrecursionlimit(sys.getrecursionlimit() - _OWN_FRAMES)


def _tensors_among(values: Any) -> list[torch.Tensor]:
    return [each for each in values or () if isinstance(each, torch.Tensor)]


def _asked_for(call: BackwardCall, options: dict[str, Any]) -> list[torch.Tensor]:
    inputs = {id(each) for each in _tensors_among(options.get("inputs"))}
    return [leaf for key, leaf in call.leaves.items() if not inputs or key in inputs]


def _flag_root(flag: int, call: BackwardCall) -> None:
    call.root_flag = max(call.root_flag, flag)


def _births(call: BackwardCall) -> list[tuple[int, int, int]]:
    """The gradients that are worse than any that their node received: its position, the edge and the flag."""
    sent = sorted(call.sent.items())
    return [(position, edge, flag) for (position, edge), flag in sent if flag > call.received.get(position, 0)]


def _flags_of(call: BackwardCall) -> dict[str, Any]:
    """Asked for by the encoder, since those of a call inside another come from the device after it has ended."""
    received = sorted(call.received.items())
    return {
        "non_finite": [position for position, _ in received],
        "nan": [position for position, flag in received if flag == NAN] or None,
        "born": [[position, edge, FLAG_NAMES[flag]] for position, edge, flag in _births(call)] or None,
        "root_non_finite": FLAG_NAMES[call.root_flag],
    }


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
