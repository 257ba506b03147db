"""Keeps torch.compile and the recorder out of each other's way.

Dynamo must see PyTorch unpatched, and must not try to compile the recorder's own frames. A compiled region that
builds a graph is a custom Function (see functions.py). One that does not is wrapped here.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

import torch

from ..pytorch.patches import Patches
from ..pytorch.private_names import DYNAMO_NAMES, require
from ..pytorch.switch import Tapping, is_recording, is_tapping, set_tapping
from ..source.files import is_own_file
from ..source.imports import ImportWatcher
from ..state.events import flatten
from ..state.recorder import Recorder
from ..state.tracked import version_of

_PACKAGE = __name__.partition(".")[0]


class _Compiling(threading.local):
    was_tapping: bool | None = None  # Where the compiled function was called.


class CompilerObserver:
    def __init__(self, recorder: Recorder, patches: Patches, eager: bool, give_up: Callable[[Exception], None]) -> None:
        self._give_up = give_up
        self._compiling = _Compiling()
        self._recorder = recorder
        self._patches = patches
        self._own_patches = Patches()  # These stay while the others are suspended.
        self._eager = eager
        self._stance = contextlib.ExitStack()
        # Importing Dynamo takes seconds, so it is left to the programs that need it.
        self._watcher = ImportWatcher("torch._dynamo", before=self._before_import, after=self._after_import)
        if "torch._dynamo" in sys.modules:
            self._attach()
        else:
            self._watcher.install()

    def stop(self) -> None:
        self._watcher.remove()
        self._own_patches.suspend()
        self._stance.close()

    def _before_import(self) -> None:
        self._was_tapping = is_tapping()
        set_tapping(False)
        self._patches.suspend()

    def _after_import(self) -> None:
        self._patches.resume()
        set_tapping(self._was_tapping)
        try:
            self._attach()
        except Exception as error:
            self._give_up(error)

    def _attach(self) -> None:
        require(DYNAMO_NAMES)
        dynamo: Any = sys.modules["torch._dynamo"]
        if self._eager:
            self._stance.enter_context(dynamo.set_stance("force_eager"))
            return
        for code in _own_code():
            dynamo.eval_frame.skip_code(code)
        self._own_patches.wrap(dynamo.convert_frame, "_compile", self._compile)
        self._own_patches.wrap(dynamo.guards.CheckFunctionManager, "__init__", self._build_guards)
        self._own_patches.wrap(dynamo.output_graph.OutputGraph, "call_user_compiler", self._call_backend)

    def _compile(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        outer, self._compiling.was_tapping = self._compiling.was_tapping, is_tapping()
        self._patches.suspend()
        try:
            with Tapping(False):
                return original(*args, **kwargs)
        finally:
            self._patches.resume()
            self._compiling.was_tapping = outer

    def _build_guards(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """A tensor's guard includes the thread's dispatch keys, which must be as they will be when it is checked."""
        was_tapping = self._compiling.was_tapping
        with Tapping(is_tapping() if was_tapping is None else was_tapping):
            return original(*args, **kwargs)

    def _call_backend(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        compiled = original(*args, **kwargs)
        if not isinstance(compiled, FunctionType):
            return compiled  # A backend that hands back the graph module runs ordinary ops.

        @functools.wraps(compiled)
        def region(*inputs: Any) -> Any:
            builds_graph = torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in inputs)
            if builds_graph or not self._recorder.active or not is_recording():
                return compiled(*inputs)
            return self._run_region(compiled, inputs)

        return region

    def _run_region(self, compiled: Callable[..., Any], inputs: tuple[Any, ...]) -> Any:
        recorder = self._recorder
        tensors = recorder.tensors
        given = [each for each in inputs if isinstance(each, torch.Tensor)]
        event: dict[str, Any] = {}
        with recorder.observing():
            recorder.arrive()
            event = recorder.event("function", name="CompiledFunction", inputs=tensors.use_all(given), compiled=True)
            event.update(call=next(recorder.numbers), versions=[version_of(each) for each in given], body=[])
        with Tapping(False):
            result = compiled(*inputs)
        with recorder.observing():
            made = [each for each in flatten(result) if isinstance(each, torch.Tensor) and not each.requires_grad]
            event["outputs"] = [self._describe(each, event) for each in made if id(each) not in tensors.known]
            changed = [each for each, version in zip(given, event["versions"]) if version_of(each) != version]
            event["written"] = [self._describe(each, event) for each in changed]
            recorder.emit(event)
        return result

    def _describe(self, tensor: torch.Tensor, event: dict[str, Any]) -> dict[str, Any]:
        tensors = self._recorder.tensors
        tracked = tensors.known.get(id(tensor)) or tensors.bind(tensor, event["stack"])
        return tensors.describe_with_values(tensor, tracked)


@functools.cache
def _own_code() -> list[CodeType]:
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(f"{_PACKAGE}.")]
    members = [member for module in modules for member in vars(module).values()]
    members += [member for owner in members if isinstance(owner, type) for member in vars(owner).values()]
    members += [
        vars(member)["__wrapped__"]
        for member in members
        if isinstance(member, FunctionType) and "__wrapped__" in vars(member)
    ]
    codes = [member.__code__ for member in members if isinstance(member, FunctionType)]
    codes = [code for code in codes if is_own_file(code.co_filename)]
    for code in codes:
        codes.extend(constant for constant in code.co_consts if isinstance(constant, CodeType))
    return codes
