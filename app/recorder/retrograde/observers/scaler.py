"""Records what a GradScaler does, so that its routine overflows can be told from faults."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.amp.grad_scaler import GradScaler

from ..pytorch.patches import Patches
from ..pytorch.switch import is_recording
from ..state.recorder import Recorder
from .optimizers import OptimizerObserver


class ScalerObserver:
    def __init__(self, recorder: Recorder, patches: Patches, optimizers: OptimizerObserver) -> None:
        self._recorder = recorder
        self._optimizers = optimizers
        patches.wrap(GradScaler, "scale", self._scale)
        patches.wrap(GradScaler, "unscale_", self._unscale)
        patches.wrap(GradScaler, "step", self._step)
        patches.wrap(GradScaler, "update", self._update)

    def _scale(self, original: Callable[..., Any], scaler: GradScaler, outputs: Any) -> Any:
        result = original(scaler, outputs)
        if scaler.is_enabled() and self._recorder.is_watching():
            self._recorder.scaled = True
            self._emit(scaler, "scale", tensor=outputs, result=result)
        return result

    def _unscale(self, original: Callable[..., Any], scaler: GradScaler, *args: Any, **kwargs: Any) -> Any:
        self._emit(scaler, "unscale")
        return original(scaler, *args, **kwargs)

    def _step(self, original: Callable[..., Any], scaler: GradScaler, *args: Any, **kwargs: Any) -> Any:
        steps = self._optimizers.steps
        result = original(scaler, *args, **kwargs)
        self._emit(scaler, "step", skipped=self._optimizers.steps == steps or None)
        return result

    def _update(self, original: Callable[..., Any], scaler: GradScaler, *args: Any, **kwargs: Any) -> Any:
        self._emit(scaler, "update")
        return original(scaler, *args, **kwargs)

    def _emit(self, scaler: GradScaler, action: str, skipped: bool | None = None, **tensors: Any) -> None:
        recorder = self._recorder
        if scaler.is_enabled() and recorder.active and is_recording():
            with recorder.observing():
                event = recorder.event("scaler", action=action, skipped=skipped)
                for name, tensor in tensors.items():
                    event[name] = recorder.tensors.use(tensor) if isinstance(tensor, torch.Tensor) else None
                recorder.emit(event)
