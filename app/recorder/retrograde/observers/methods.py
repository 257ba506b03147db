"""Records the Tensor methods and attributes that matter to autograd and dispatch no op."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from ..pytorch.patches import Patches, forget_cached_descriptors
from ..pytorch.schemas import OpSchema, Reads
from ..pytorch.switch import Tapping, grad_mode, is_recording, is_tapping, native
from ..source.files import is_pytorch_file, is_user_file
from ..state.events import flatten
from ..state.recorder import Recorder
from ..state.tensors import read_grad, read_grad_fn
from ..state.tracked import layout_of, version_of
from .hooks import HookObserver
from .ops import OpObserver

Tensor = torch.Tensor
_BASE = native.TensorBase


class MethodObserver:
    def __init__(self, recorder: Recorder, patches: Patches, ops: OpObserver, hooks: HookObserver) -> None:
        self._hooks = hooks
        self._recorder = recorder
        self._tensors = recorder.tensors
        self._ops = ops
        self._detach = OpSchema(torch.ops.aten.detach.default)
        self._alias = OpSchema(torch.ops.aten.alias.default)
        patches.replace(Tensor, "data", property(self._get_data, self._set_data, _BASE.data.__delete__))
        patches.replace(Tensor, "grad", property(self._get_grad, self._set_grad, self._delete_grad))
        patches.replace(Tensor, "requires_grad", property(_BASE.requires_grad.__get__, self._assign_requires_grad))
        patches.replace(Tensor, "grad_fn", property(self._get_grad_fn))
        patches.wrap(Tensor, "requires_grad_", self._requires_grad_)
        patches.wrap(Tensor, "retain_grad", self._retain_grad)
        patches.wrap(Tensor, "register_hook", self._register_hook)
        patches.wrap(Tensor, "register_post_accumulate_grad_hook", self._register_accumulated_hook)
        patches.wrap(Tensor, "numpy", functools.partial(self._export, "numpy"))
        patches.wrap(Tensor, "tolist", functools.partial(self._export, "tolist"))
        patches.wrap(Tensor, "data_ptr", self._give_address)
        patches.wrap(torch.UntypedStorage, "resize_", self._resize_storage)
        # These need a result that Python has not seen yet, and the tap would show it.
        patches.wrap(Tensor, "_make_subclass", self._make_subclass)
        patches.wrap(Tensor, "as_subclass", self._as_subclass)
        patches.wrap(Tensor, "__new__", self._construct)
        patches.wrap(torch._tensor_str, "_str", self._print)
        patches.wrap(torch.utils, "swap_tensors", self._swap)
        patches.wrap(native._autograd, "_unsafe_set_version_counter", self._set_versions)
        forget_cached_descriptors()

    def _perform(self, kind: str, action: Callable[[], Any], tensor: Tensor, **fields: Any) -> Any:
        """Runs `action` as one event on `tensor`. Tensors among the fields are given identities."""
        recorder = self._recorder
        if not recorder.active or not is_recording():
            return action()
        event = None
        with recorder.observing():
            use = self._tensors.use
            place = recorder.event(kind)
            fields = {name: use(value) if isinstance(value, Tensor) else value for name, value in fields.items()}
            event = {**place, "tensor": use(tensor, reads=False), **fields}
        try:
            with Tapping(False):
                result = action()
        except Exception as error:
            if event is not None:
                recorder.emit({**event, "error": recorder.failure(error)})
            raise
        if event is not None:
            with recorder.observing():
                self._complete(event, tensor, result)
                recorder.emit(event)
        return result

    def _complete(self, event: dict[str, Any], tensor: Tensor, result: Any) -> None:
        tracked = event["tensor"]
        if tracked.requires_grad is not tensor.requires_grad:
            tracked.requires_grad = tensor.requires_grad
            tracked.note_change()
        if event["e"] == "get_data":
            event["result"] = self._tensors.bind(result, event["stack"])
            event["result"].view(tracked)
            event["result"].is_hidden = True
        elif event["e"] == "set_grad":
            tracked.grad = event["value"]
        elif event["e"] == "set_data":
            tracked.unread = False
            tracked.source = tracked.postponed = None
            tracked.gain_values()
            if event.pop("moves"):
                tracked.note_change()

    def _get_data(self, tensor: Tensor) -> Any:
        return self._perform("get_data", lambda: _BASE.data.__get__(tensor), tensor)

    def _set_data(self, tensor: Tensor, value: Any) -> None:
        given = value if isinstance(value, Tensor) else None
        with native.DisableTorchFunction():
            moves = given is None or layout_of(given) != layout_of(tensor)
        self._perform("set_data", lambda: _BASE.data.__set__(tensor, value), tensor, value=given, moves=moves)

    def _get_grad(self, tensor: Tensor) -> Any:
        grad = read_grad(tensor)
        if grad is None:
            self._note_missing_grad(tensor, sys._getframe(1).f_code.co_filename)
            return None
        known = self._tensors.known
        tracked, tracked_grad = known.get(id(tensor)), known.get(id(grad))
        # Optimizers ask several times for each parameter, and only a new answer is an event.
        recorder = self._recorder
        is_current = tracked is not None and tracked.segment is recorder.segments.current
        is_news = tracked is None or tracked_grad is None or tracked.grad is not tracked_grad or not is_current
        if is_news and recorder.active and is_recording():
            with recorder.observing():
                event = recorder.event("get_grad")
                tracked = event["tensor"] = self._tensors.use(tensor, reads=False)
                tracked.grad = known.get(id(grad)) or self._tensors.bind(grad, event["stack"])
                if tracked.grad.segment is not tracked.segment:
                    tracked.grad.enter(tracked.segment)  # This event gives it to the replay, values and all.
                    tracked.grad.gain_values()
                event["result"] = self._tensors.describe(grad, tracked.grad)
                recorder.emit(event)
        return grad

    def _note_missing_grad(self, tensor: Tensor, reader: str) -> None:
        """The None may end up in an error of Python's. Libraries ask each parameter all the time, and expect it."""
        recorder = self._recorder
        if recorder.active and is_recording() and (is_user_file(reader) or not _BASE.is_leaf.__get__(tensor)):
            self._perform("missing_grad", lambda: None, tensor)

    def _get_grad_fn(self, tensor: Tensor) -> Any:
        """Reading it rebuilds the node of a view whose base has changed, or raises."""
        if not _is_tracked_view(tensor):
            return read_grad_fn(tensor)
        return self._perform("get_grad_fn", lambda: read_grad_fn(tensor), tensor)

    def _print(self, original: Callable[..., Any], tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        """Printing runs dozens of ops that are no part of the model. It also reads grad_fn."""
        if _is_tracked_view(tensor):
            with contextlib.suppress(RuntimeError), native.DisableTorchFunction():
                self._get_grad_fn(tensor)
        return _unobserved(original, tensor, *args, **kwargs)

    def _set_grad(self, tensor: Tensor, value: Any) -> None:
        given = value if isinstance(value, Tensor) else None
        self._perform("set_grad", lambda: _BASE.grad.__set__(tensor, value), tensor, value=given)

    def _delete_grad(self, tensor: Tensor) -> None:
        self._set_grad(tensor, None)

    def _assign_requires_grad(self, tensor: Tensor, value: Any) -> None:
        self._perform("requires_grad", lambda: _BASE.requires_grad.__set__(tensor, value), tensor, value=value is True)

    def _requires_grad_(self, original: Callable[..., Any], tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        value = [*args, *kwargs.values(), True][0] is True
        return self._perform("requires_grad", lambda: original(tensor, *args, **kwargs), tensor, value=value)

    def _retain_grad(self, original: Callable[..., Any], tensor: Tensor) -> Any:
        return self._perform("retain_grad", lambda: original(tensor), tensor)

    def _register_hook(self, original: Callable[..., Any], tensor: Tensor, hook: Any) -> Any:
        if not self._recorder.active or not is_recording():
            return original(tensor, hook)
        wrapped = self._hooks.wrap("tensor", hook)
        return self._perform("register_hook", lambda: original(tensor, wrapped), tensor, hook=wrapped.id)

    def _register_accumulated_hook(self, original: Callable[..., Any], tensor: Tensor, hook: Any) -> Any:
        return original(tensor, self._hooks.wrap("accumulated", hook) if is_tapping() else hook)

    def _export(self, how: str, original: Callable[..., Any], tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        recorder = self._recorder
        if not recorder.active or not is_recording():
            return original(tensor, *args, **kwargs)
        result = _unobserved(original, tensor, *args, **kwargs)
        with recorder.observing():
            event = recorder.event("item", id=next(recorder.numbers), how=how)
            tracked = event["tensor"] = self._tensors.use(tensor, Reads.PART)
            recorder.emit(event)
            if how == "numpy":
                recorder.shared_memory.watch(tensor, tracked, may_be_saved=recorder.segments.current.has_live_nodes())
        return result

    def _give_address(self, original: Callable[..., Any], tensor: Tensor) -> Any:
        recorder = self._recorder
        if recorder.active and is_recording():
            with recorder.observing():
                stack = recorder.here()
                # PyTorch's own Python code only compares addresses.
                if stack.frames and not is_pytorch_file(stack.frames[-1].code.co_filename):
                    recorder.raw_memory.expose(tensor, stack)
        return original(tensor)

    def _resize_storage(self, original: Callable[..., Any], storage: torch.UntypedStorage, size: int) -> Any:
        self._tensors.note_resize(storage)
        return original(storage, size)

    def _construct(self, original: Callable[..., Any], cls: type, *args: Any, **kwargs: Any) -> Any:
        """`torch.Tensor([a, b])` reads the numbers of its items, as `torch.tensor` does."""
        result = _unobserved(original, cls, *args, **kwargs)
        recorder = self._recorder
        if cls is Tensor and args and type(args[0]) in (list, tuple) and recorder.active and is_recording():
            with recorder.observing():
                stack, module = recorder.place(sys._getframe())
                reads = []
                for item in flatten(args[0]):
                    if isinstance(item, Tensor):
                        reads.append(next(recorder.numbers))
                        recorder.emit(recorder.event("item", id=reads[-1], how="item", tensor=self._tensors.use(item)))
                self._tensors.declare_new(result, stack, module=module, mode=grad_mode(), **{"from": reads})
        return result

    def _make_subclass(self, original: Callable[..., Any], cls: type, data: Tensor, *args: Any, **kwargs: Any) -> Any:
        """How nn.Parameter is made: a detach, and then the flag."""
        if not self._recorder.active or not is_recording() or kwargs or len(args) > 1 or not isinstance(data, Tensor):
            return _unobserved(original, cls, data, *args, **kwargs)
        with native.DisableTorchFunction():
            with Tapping(False):
                result = self._ops(self._detach, lambda _: original(cls, data), (data,), {})
            if args and args[0]:
                flag = functools.partial(_BASE.requires_grad.__set__, result, True)
                self._perform("requires_grad", flag, result, value=True, at_birth=True)
        return result

    def _as_subclass(self, original: Callable[..., Any], tensor: Tensor, cls: type) -> Any:
        if not self._recorder.active or not is_recording():
            return _unobserved(original, tensor, cls)
        with Tapping(False), native.DisableTorchFunction():
            return self._ops(self._alias, lambda _: original(tensor, cls), (tensor,), {})

    def _set_versions(self, original: Callable[..., Any], tensors: Any, versions: Any) -> Any:
        """DistributedDataParallel and FSDP hide their writes from autograd by putting the counters back."""
        recorder = self._recorder
        if recorder.active and is_recording():
            with recorder.observing():
                for tensor, version in zip(flatten(tensors), flatten(versions)):
                    if (steps := (version_of(tensor) or 0) - version) > 0:
                        recorder.emit({"e": "rewind", "tensor": self._tensors.use(tensor, reads=False), "by": steps})
        return original(tensors, versions)

    def _swap(self, original: Callable[..., Any], first: Tensor, second: Tensor) -> Any:
        # Swapping refuses tensors that have weak references.
        self._tensors.forget(first)
        self._tensors.forget(second)
        return _unobserved(original, first, second)


def _is_tracked_view(tensor: Tensor) -> bool:
    with native.DisableTorchFunction():
        return is_tapping() and tensor._is_view() and tensor.requires_grad


def _unobserved(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with Tapping(False):
        return original(*args, **kwargs)
