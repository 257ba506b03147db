"""Records what changes how tensors are saved: non-reentrant checkpoints and saved-tensor hooks."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint

from ..pytorch.patches import Patches
from ..pytorch.switch import Tapping, is_recording, is_tapping
from ..state.recorder import Body, Recorder

_checkpoint: Any = torch.utils.checkpoint


class SavingObserver:
    def __init__(self, recorder: Recorder, patches: Patches) -> None:
        self._recorder = recorder
        # The checkpoint frame that a pair of hooks works for, and the event of each frame's region.
        self._frames: weakref.WeakKeyDictionary[Any, Callable[[], Any]] = weakref.WeakKeyDictionary()
        self._inputs: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._regions: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._closers: dict[int, list[Callable[[BaseException | None], None] | None]] = {}
        patches.wrap(_checkpoint._checkpoint_hook, "__init__", self._make_forward_hooks)
        patches.wrap(_checkpoint._recomputation_hook, "__init__", self._make_recomputation_hooks)
        if hasattr(_checkpoint._CheckpointFrame, "save_inputs"):
            patches.wrap(_checkpoint._CheckpointFrame, "save_inputs", self._save_inputs)
        patches.wrap(torch.autograd.graph.saved_tensors_hooks, "__enter__", self._enter)
        patches.wrap(torch.autograd.graph.saved_tensors_hooks, "__exit__", self._exit)

    def _make_forward_hooks(self, original: Callable[..., None], hooks: Any, frame: Any, *args: Any) -> None:
        original(hooks, frame, *args)
        self._frames[hooks] = weakref.ref(frame)

    def _make_recomputation_hooks(self, original: Callable[..., None], hooks: Any, frame_ref: Any, *args: Any) -> None:
        original(hooks, frame_ref, *args)
        self._frames[hooks] = frame_ref

    def _save_inputs(self, original: Callable[..., None], frame: Any, *args: Any) -> None:
        if is_recording():
            with self._recorder.observing():
                self._recorder.arrive()
                self._recorder.iterations.begin_forward()
                self._inputs[frame] = [each for each in self._recorder.tensors.use_all(args) if each is not None]
            frame.recompute_fn = functools.partial(self._recompute, frame.recompute_fn)
        try:
            with Tapping(False):
                original(frame, *args)
        except Exception:
            # Saving them may be what ends the recomputation of an outer region, and the replay must get that far.
            if frame in self._inputs:
                self._begin_region(frame)(None)
            raise

    def _recompute(self, original: Callable[..., Any], *args: Any) -> Any:
        """Inside another checkpoint, the inputs are not the tensors that the forward got, but recomputed ones."""
        body = self._recorder.thread.body
        if body is not None and body.event["e"] == "recompute" and is_recording():
            with self._recorder.observing():
                body.event["parameters"] = body.receive([each for each in args if isinstance(each, torch.Tensor)])
        return original(*args)

    def _enter(self, original: Callable[..., Any], hooks: Any) -> Any:
        result = original(hooks)
        self._recorder.thread.saved_hooks += 1
        closer = None
        if isinstance(hooks, _checkpoint._recomputation_hook):
            closer = self._begin_recomputation(self._frames[hooks]()) if hooks in self._frames else None
        elif self._recorder.active and is_recording():
            closer = self._begin_region(self._frames[hooks]()) if hooks in self._frames else self._begin_hooks()
        self._closers.setdefault(id(hooks), []).append(closer)
        return result

    def _exit(self, original: Callable[..., Any], hooks: Any, *failure: Any) -> Any:
        closers = self._closers.get(id(hooks))
        if closers:
            self._recorder.thread.saved_hooks -= 1
            closer = closers.pop()
            if not closers:
                del self._closers[id(hooks)]
            if closer is not None:
                closer(failure[1] if len(failure) > 1 else None)
        return original(hooks, *failure)

    def _begin_hooks(self) -> Callable[[BaseException | None], None]:
        recorder = self._recorder
        recorder.emit({"e": "saved_hooks", "active": True, "stack": recorder.here()})
        return lambda _: recorder.emit({"e": "saved_hooks", "active": False})

    def _begin_region(self, frame: Any) -> Callable[[BaseException | None], None]:
        recorder = self._recorder
        region = self._regions[frame] = next(recorder.numbers)
        event = recorder.event("checkpoint", region=region, inputs=self._inputs.pop(frame, []))
        event.update(early_stop=bool(frame.early_stop), checks_metadata=frame.metadata_fn is not None)
        outer = recorder.open_block()

        def close(error: BaseException | None) -> None:
            if error is not None:
                event["error"] = recorder.failure(error)
            event["body"] = recorder.close_block(outer)
            recorder.emit(event)

        return close

    def _begin_recomputation(self, frame: Any) -> Callable[[BaseException | None], None] | None:
        region = self._regions.get(frame)
        if region is None or not self._recorder.active:
            return None
        body = self._recorder.body("recompute", region=region)
        if body is None and is_tapping():  # The script itself has read a saved tensor.
            body = Body(self._recorder, None, "recompute", (), {"region": region})
        if body is None:
            return None
        body.__enter__()

        def close(error: BaseException | None) -> None:
            # Recomputation ends early by an exception, as soon as the last saved tensor is back.
            body.__exit__(None, None if isinstance(error, _checkpoint._StopRecomputationError) else error, None)

        return close
