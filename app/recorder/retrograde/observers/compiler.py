"""Keeps torch.compile and the recorder out of each other's way.

Dynamo must see PyTorch unpatched, and must not try to compile the recorder's own frames. What it compiles is kept by
captures.py, and each call of that is recorded by regions.py.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from ..pytorch.graphs import copy_of, static_inputs
from ..pytorch.patches import Patches
from ..pytorch.private_names import DYNAMO_NAMES, require
from ..pytorch.switch import Tapping, is_tapping, set_tapping
from ..source.files import is_own_file
from ..source.imports import ImportWatcher
from ..state.recorder import Recorder
from .captures import CaptureObserver
from .regions import RegionObserver

_PACKAGE = __name__.partition(".")[0]


class _Compiling(threading.local):
    was_tapping: bool | None = None  # Where the compiled function was called.


class CompilerObserver:
    def __init__(
        self,
        recorder: Recorder,
        patches: Patches,
        regions: RegionObserver,
        eager: bool,
        give_up: Callable[[Exception], None],
    ) -> None:
        self._regions = regions
        self._give_up = give_up
        self._compiling = _Compiling()
        self._recorder = recorder
        self._patches = patches
        self._own_patches = Patches()  # These stay while the others are suspended.
        self._captures = CaptureObserver(recorder, self._own_patches, regions)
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
        self._own_patches.wrap(dynamo.output_graph.OutputGraph, "compile_subgraph", self._end_graph)
        self._own_patches.wrap(dynamo.convert_frame, "_compile", self._compile)
        self._own_patches.wrap(dynamo.guards.CheckFunctionManager, "__init__", self._build_guards)
        self._own_patches.wrap(dynamo.output_graph.OutputGraph, "call_user_compiler", self._call_backend)

    def _compile(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        outer, self._compiling.was_tapping = self._compiling.was_tapping, is_tapping()
        self._patches.suspend()
        try:
            with Tapping(False):
                self._captures.attach()
                return original(*args, **kwargs)
        finally:
            self._patches.resume()
            self._compiling.was_tapping = outer

    def _build_guards(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """A tensor's guard includes the thread's dispatch keys, which must be as they will be when it is checked."""
        was_tapping = self._compiling.was_tapping
        with Tapping(is_tapping() if was_tapping is None else was_tapping):
            return original(*args, **kwargs)

    def _end_graph(self, original: Callable[..., Any], output: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(output, *args, **kwargs)
        self._captures.note_graph_end(output)
        return result

    def _call_backend(
        self, original: Callable[..., Any], output: Any, module: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        with self._captures.capturing(output, module) as capture:
            source, statics = copy_of(module), static_inputs(module)
            compiled = original(output, module, *args, **kwargs)
        if not isinstance(compiled, FunctionType):
            return compiled  # A back end that hands back a graph module runs ordinary ops, or several regions.

        @functools.wraps(compiled)
        def region(*inputs: Any) -> Any:
            return self._regions.run(capture, source, functools.partial(compiled, *inputs), (*statics, *inputs))

        return region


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
