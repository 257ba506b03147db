"""Watches the nodes of a backward pass run: their order, and where a gradient stops being finite."""

from __future__ import annotations

import functools
import re
from typing import Any

import torch

from ..pytorch.nodes import AccumulateGrad, Node, saved_tensors
from ..pytorch.switch import Unseen, is_profiling, native
from ..state.flags import scan
from ..state.recorder import BackwardCall, Recorder
from ..state.tracked import layout_of

Gradients = tuple[Any, ...]

# These only move the elements of a gradient, or leave some out.
_MOVES_ELEMENTS = re.compile(
    r"(T|Transpose|Permute|View|UnsafeView|ReshapeAlias|Alias|Clone|Select|Slice|Squeeze|Unsqueeze|Unbind|Cat|Stack"
    r"|(Unsafe)?Split(WithSizes)?|Neg|Relu)Backward\d"
)
_CAN_ONLY_OVERFLOW = re.compile(r"(Add|Sub|Mul|Addmm|Mm|Bmm|Sigmoid|Tanh|Sum|Mean|Expand|Convolution)Backward\d")
_running_node = native._current_autograd_node
_observer: NodeObserver | None = None  # Hooks may outlive a recording, so they find the running one here.


def _watch_entry(gradients: Gradients) -> None:
    if _observer is not None:
        _observer.entered(gradients)


def _watch_exit(sent: Gradients, received: Gradients) -> None:
    if _observer is not None:
        _observer.left(sent, received)


def watch_gradients(sent: Gradients, received: Gradients) -> None:
    """The hook for a node that the engine cannot differentiate, and so needs PyTorch's gradients for."""
    if _observer is not None:
        _observer.copy_gradients(sent, received)


# Their keys in a node's dict of hooks. PyTorch's keys count up from 0.
OWN_HOOKS = {id(_watch_entry): -1, id(_watch_exit): -1, id(watch_gradients): -2}


@functools.cache
def _is_scanned(kind: type, replay_finds_overflows: bool) -> bool:
    if replay_finds_overflows and _CAN_ONLY_OVERFLOW.fullmatch(kind.__name__):
        return False
    return kind is not AccumulateGrad and not _MOVES_ELEMENTS.fullmatch(kind.__name__)


def _quietly() -> Any:
    """The tap is off during a pass, so this is usually enough."""
    return Unseen() if is_profiling() else native.DisableTorchFunction()


def _flag_received(flag: int, call: BackwardCall, position: int, leaf: int | None) -> None:
    call.received[position] = max(flag, call.received.get(position, 0))
    if leaf is not None:
        call.leaf_flags[leaf] = max(flag, call.leaf_flags.get(leaf, 0))


def _flag_sent(flag: int, call: BackwardCall, position: int, edge: int) -> None:
    call.sent[position, edge] = flag


class NodeObserver:
    def __init__(self, recorder: Recorder) -> None:
        global _observer
        self._recorder = recorder
        self._readings = recorder.readings
        self._mark_key = recorder.mark_key
        self._has_devices = False
        _observer = self

    def stop(self) -> None:
        global _observer
        _observer = None

    def watch(self, nodes: list[Node]) -> None:
        segment = self._recorder.segments.current
        self._has_devices = self._readings.has_devices
        for node in nodes:
            node.register_prehook(_watch_entry)
            if _is_scanned(node.__class__, segment.replay_finds_overflows):
                node.register_hook(_watch_exit)
            mark = node.metadata.get(self._mark_key)
            if mark is not None and mark.segment is not segment:
                segment.needs.add(mark.segment)

    def entered(self, gradients: Gradients) -> None:
        call = self._recorder.running_call()
        if call is None:
            return
        try:
            node = _running_node()
            mark = node.metadata.get(self._mark_key)
            with call.lock:
                position = len(call.order)
                call.order.append((0 if mark is None else mark.id, type(node)))
                call.places.append(None if mark is None else mark.stack)
            # While all that was sent is known to be finite, so is what arrives. On a device that is not known yet.
            is_leaf = type(node) is AccumulateGrad
            if not (is_leaf or call.sent or call.received or self._has_devices):
                return
            with _quietly():
                for gradient in gradients:
                    if gradient is not None:
                        leaf = id(node.variable) if is_leaf else None
                        scan(self._readings, gradient, _flag_received, call, position, leaf)
        except Exception:
            self._recorder.note_problem()

    def left(self, sent: Gradients, received: Gradients) -> None:
        call = self._recorder.running_call()
        if call is None or not call.order:
            return
        try:
            was_finite = not call.sent and not call.received
            with _quietly():
                position = self._position(call)
                for edge, gradient in enumerate(sent):
                    if gradient is not None:
                        scan(self._readings, gradient, _flag_sent, call, position, edge)
                if was_finite and call.sent:
                    self._look_back(call, position, received)
        except Exception:
            self._recorder.note_problem()

    def copy_gradients(self, sent: Gradients, received: Gradients) -> None:
        recorder = self._recorder
        call = recorder.running_call()
        if call is None:
            return
        with recorder.observing():
            node = _running_node()
            run = {"node": recorder.node_id(node), "gradients": self._copies(sent)}
            if type(node).__name__ == "CompiledFunctionBackward" and recorder.segments.current.copies_all:
                run["received"] = self._copies(received)
            call.node_gradients.append(run)

    def _copies(self, gradients: Gradients) -> list[dict[str, Any] | None]:
        copy = self._recorder.copies.of
        return [None if each is None else {"layout": layout_of(each), "values": copy(each)} for each in gradients]

    def _position(self, call: BackwardCall) -> int:
        """The thread of another device may have entered a node since this one began."""
        node = _running_node()
        entry = self._recorder.node_id(node), type(node)
        position = len(call.order) - 1
        while position > 0 and call.order[position] != entry:
            position -= 1
        return position

    def _look_back(self, call: BackwardCall, position: int, received: Gradients) -> None:
        """The first gradient that is not finite has just been sent, and its node still has what it saved."""
        recorder = self._recorder
        for gradient in received:
            if gradient is not None:
                scan(self._readings, gradient, _flag_received, call, position, None)
        node = _running_node()
        mark = node.metadata.get(self._mark_key)
        is_routine = recorder.scaled or recorder.segments.is_after_incident()
        if mark is None or mark.result is None or not recorder.budget.exceeded or is_routine:
            return
        for name, saved in saved_tensors(node, False):
            tracked = recorder.tensors.known.get(id(saved)) or (mark.result if name == "result" else None)
            if isinstance(saved, torch.Tensor) and tracked is not None and tracked.segment is mark.segment:
                call.events_before.append(recorder.tensors.shown(saved, tracked))
