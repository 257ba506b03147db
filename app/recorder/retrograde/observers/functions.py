"""Records custom autograd Functions: the forward body, what it tells its context, and each run of the backward."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction, Function, FunctionCtx

from ..pytorch.patches import Patches
from ..pytorch.switch import Tapping, is_recording, is_tapping, native, set_tapping
from ..source.stacks import Frame, Stack
from ..state.recorder import Recorder
from ..state.tracked import version_of
from .node_runs import watch_gradients
from .regions import RegionObserver

_COMPILED_FUNCTIONS = ("CompiledFunction", "CompiledFunctionBackward")


class _ReturnWatcher:
    """Finds the `return` that a function takes. It holds the frame, which remembers its last instruction."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._code: CodeType | None = getattr(inspect.unwrap(function), "__code__", None)
        self._frame: FrameType | None = None
        self._profiler = self._profile

    def __enter__(self) -> None:
        # A running profiler keeps its place, and the function's first line is given instead.
        if self._code is not None and sys.getprofile() is None:
            sys.setprofile(self._profiler)

    def _profile(self, frame: FrameType, _event: str, _argument: object) -> None:
        if frame.f_code is self._code:
            self._frame = frame
            sys.setprofile(None)

    def __exit__(self, *_: object) -> None:
        if sys.getprofile() is self._profiler:
            sys.setprofile(None)
        self._offset = -1 if self._frame is None else self._frame.f_lasti
        self._frame = None

    def stack(self, recorder: Recorder) -> Stack:
        return recorder.stacks.extended(sys._getframe(1), [Frame(self._code, self._offset)] if self._code else [])


class _Forward(threading.local):
    call: dict[str, Any] | None = None  # The event of the innermost running apply().
    awaited = False  # Whether apply() has yet to reach forward().
    awaits_setup = False
    saved: tuple[Any, list[Any]] | None = None  # A compiled region's context and what it saved, until apply() ends.


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


class FunctionObserver:
    def __init__(self, recorder: Recorder, patches: Patches, regions: RegionObserver) -> None:
        self._recorder = recorder
        self._regions = regions
        self._patches = patches
        self._forward = _Forward()
        self._wrapped: weakref.WeakSet[type] = weakref.WeakSet()
        self._call_key = f"{recorder.mark_key}.call"
        self._patch_apply()
        for name in ("save_for_backward", "mark_dirty", "mark_non_differentiable"):
            patches.wrap(FunctionCtx, name, functools.partial(self._tell_context, name))
        patches.wrap(FunctionCtx, "set_materialize_grads", self._set_materialize_grads)
        for name in ("apply", "apply_boxed"):
            if name in vars(BackwardCFunction):
                patches.wrap(BackwardCFunction, name, self._run_backward)
        patches.replace(BackwardCFunction, "saved_tensors", property(self._saved_tensors))

    def _patch_apply(self) -> None:
        # Where Function.apply is Python, the native one under it is wrapped. That also catches `f = MyOp.apply`
        # from before the recording.
        is_python = isinstance(vars(Function)["apply"], classmethod)
        owner = Function.__mro__[1] if is_python else Function
        descriptor = inspect.getattr_static(owner, "apply")

        def apply(cls: type, /, *args: Any, **kwargs: Any) -> Any:
            original = descriptor.__get__(None, cls)
            if not self._recorder.active or not is_recording():
                return original(*args, **kwargs)
            return self._apply(cls, original, args, kwargs)

        self._patches.replace(owner, "apply", classmethod(apply))
        if not is_python:
            self._regions.observed_apply = apply

    def _apply(self, cls: Any, original: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recorder = self._recorder
        is_compiled = cls.__name__ in _COMPILED_FUNCTIONS and cls.__module__.startswith("torch._functorch")
        event: dict[str, Any] = {}
        given = [*args, *kwargs.values()]
        with recorder.observing():
            recorder.raw_memory.check_all()
            recorder.arrive()
            if torch.is_grad_enabled():
                recorder.iterations.begin_forward()
            inputs = recorder.tensors.use_all(given)
            versions = [version_of(each) for each in given if isinstance(each, torch.Tensor)]
            event = recorder.event("function", call=next(recorder.numbers), name=cls.__name__, inputs=inputs)
            event.update(versions=versions, compiled=is_compiled)
            if is_compiled:
                self._regions.begin_function(cls, event, given)
            else:
                self._wrap_forward(cls)
        state = self._forward
        outer = state.call, state.awaited, state.awaits_setup
        state.call, state.awaited, state.awaits_setup = event, not is_compiled, False
        outer_block = recorder.open_block()
        result = None
        try:
            # The tap is on only in forward() itself. What autograd does with the results, the engine does too.
            with Tapping(False):
                result = original(*args, **kwargs)
            return result
        except BaseException as error:
            event["error"] = recorder.failure(error, in_autograd="returned" in event)
            raise
        finally:
            state.call, state.awaited, state.awaits_setup = outer
            if "error" not in event:
                with recorder.observing():
                    self._describe_results(event, _as_tuple(result))
            if is_compiled and state.saved is not None:
                with recorder.observing():
                    self._regions.end_function(event, given, *state.saved, _as_tuple(result))
                state.saved = None
            event["body"] = recorder.close_block(outer_block)
            if "e" in event:
                recorder.emit(event)

    def _wrap_forward(self, cls: Any) -> None:
        if cls not in self._wrapped:
            self._wrapped.add(cls)
            self._patches.wrap(cls, "forward", self._run_forward)
            if cls.setup_context is not Function.setup_context:
                self._patches.wrap(cls, "setup_context", self._run_setup)

    def _run_forward(self, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        state = self._forward
        event = state.call
        if event is None or not state.awaited:
            return forward(*args, **kwargs)
        state.awaited = False
        if args and isinstance(args[0], BackwardCFunction):
            self._label(args[0], event)
        watcher = _ReturnWatcher(forward)
        with native.DisableTorchFunction():
            versions = {id(each): version_of(each) for each in args if isinstance(each, torch.Tensor)}
        with Tapping(True), watcher, self._running_kernels():
            result = forward(*args, **kwargs)
        with self._recorder.observing():
            self._recorder.raw_memory.check_all()
            for dirty in getattr(args[0], "dirty_tensors", None) or () if args else ():
                # No op has written to it, so a kernel has.
                if id(dirty) in versions and versions[id(dirty)] == version_of(dirty):
                    self._recorder.raw_memory.note_write(dirty, event["stack"])
            event["returned"] = self._recorder.tensors.use_all(_as_tuple(result))
            event["return_stack"] = watcher.stack(self._recorder)
        state.awaits_setup = True
        return result

    @contextlib.contextmanager
    def _running_kernels(self) -> Iterator[None]:
        thread = self._recorder.raw_memory.thread
        thread.functions += 1
        try:
            yield
        finally:
            thread.functions -= 1

    def _run_setup(self, setup_context: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        is_ours, self._forward.awaits_setup = self._forward.awaits_setup, False
        if is_ours and self._forward.call is not None:
            self._label(args[0], self._forward.call)
        with Tapping(is_ours or is_tapping()):
            return setup_context(*args, **kwargs)

    def _label(self, context: Any, event: dict[str, Any]) -> None:
        """Lets the backward find its call, even when the node is wrapped in a CopySlices."""
        context.metadata[self._call_key] = event.get("call")

    def _tell_context(self, name: str, original: Callable[..., Any], context: Any, *tensors: Any) -> Any:
        recorder = self._recorder
        event = self._forward.call
        if event is not None and recorder.active and (is_recording() or event.get("compiled")):
            with recorder.observing():
                if not event["compiled"]:
                    recorder.emit(recorder.event(name, tensors=recorder.tensors.use_all(tensors)))
                elif name == "save_for_backward":
                    known = (recorder.tensors.known.get(id(tensor)) for tensor in tensors)
                    event["saved"] = [tracked for tracked in known if tracked is not None]
                    self._forward.saved = context, list(tensors)
        return original(context, *tensors)

    def _set_materialize_grads(self, original: Callable[..., Any], context: Any, value: bool) -> Any:
        if self._forward.call is not None and is_recording():
            self._forward.call["materialize"] = bool(value)
        return original(context, value)

    def _describe_results(self, event: dict[str, Any], results: tuple[Any, ...]) -> None:
        recorder = self._recorder
        tensors = recorder.tensors
        outputs: list[dict[str, Any] | None] = []
        for result in results:
            if not isinstance(result, torch.Tensor):
                outputs.append(None)
                continue
            tracked = tensors.known.get(id(result)) or tensors.bind(result, event["stack"])
            tracked.requires_grad = result.requires_grad
            output = (tensors.describe_with_values if event["compiled"] else tensors.describe)(result, tracked)
            outputs.append(output)
            node = result.grad_fn if result.requires_grad and event["mode"] == "grad" else None
            if isinstance(node, BackwardCFunction):
                if "nodes" not in event and not recorder.node_id(node):
                    event["nodes"] = [self._describe_node(event, node)]
                tracked.note_change()
                output["node"] = recorder.node_id(node)
        event["outputs"] = outputs

    def _describe_node(self, event: dict[str, Any], node: Any) -> dict[str, Any]:
        if event["compiled"]:
            node.register_hook(watch_gradients)
        number = self._recorder.mark(node, event["stack"])
        return {"id": number, "name": type(node).__name__, "edges": self._recorder.edges_of(node)}

    def _run_backward(self, original: Callable[..., Any], context: Any, *gradients: Any) -> Any:
        recorder = self._recorder
        call = context.metadata.get(self._call_key)
        is_boxed = len(gradients) == 1 and type(gradients[0]) is list
        given = gradients[0] if is_boxed else gradients
        body = None if call is None or is_tapping() else recorder.body("function_backward", given, call=call)
        del given
        if body is None:
            return original(context, *gradients)
        cls = context._forward_cls
        watcher = _ReturnWatcher(cls.backward if cls.vjp is Function.vjp else cls.vjp)
        with body:
            with watcher, self._running_kernels():
                result = original(context, *gradients)
            body.returns(_as_tuple(result))
            body.event["return_stack"] = watcher.stack(recorder)
            return result

    def _saved_tensors(self, context: Any) -> Any:
        read = native._FunctionBase.saved_tensors.__get__
        recorder = self._recorder
        body = recorder.thread.body
        call = context.metadata.get(self._call_key) if body is not None and is_recording() else None
        if body is None or call is None:
            return read(context)
        event = {"e": "saved_tensors", "stack": recorder.here(), "call": call}
        set_tapping(False)
        try:
            saved = read(context)
            with recorder.observing():
                event["tensors"] = body.receive(saved)
            return saved
        except BaseException as error:
            event["error"] = recorder.failure(error, in_autograd=True)
            raise
        finally:
            set_tapping(True)
            recorder.emit(event)
