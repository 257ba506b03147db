"""Finds the names that the user's variables give to modules, parameters and tensors."""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch

from ..pytorch.nodes import AccumulateGrad
from ..source.files import is_runner, is_user_file
from ..source.stacks import outward
from .tensors import Tensors, read_grad_fn

_MAX_SEARCHES = 48  # Names settle in the first steps. A model that makes modules as it goes gets their class names.
_MAX_ITEMS = 64


class ModuleName:
    __slots__ = ("is_final", "path", "ref")

    def __init__(self, path: str, ref: object) -> None:
        self.path = path
        self.ref = ref
        self.is_final = False


class Ownership(NamedTuple):
    """A tensor's name, the paths of its module and of the outermost one, and how its module holds it."""

    name: str
    module: str | None = None
    root: str | None = None
    attachment: str | None = None


def variables_of(frame: FrameType) -> dict[str, Any]:
    variables = frame.f_locals
    copy = dict(variables)
    # Before Python 3.13 the frame keeps this dict, which would keep dead tensors and their graphs alive.
    is_snapshot = type(variables) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_snapshot and sys.getrefcount(variables) <= 3:
        variables.clear()
    return copy


def _is_a(value: object, kind: type) -> bool:
    """Unlike isinstance, this never asks the value, which may be a lazy proxy."""
    return issubclass(type(value), kind)


def _uncompiled(value: Any) -> Any:
    """`torch.compile` puts a module inside a wrapper."""
    return value._modules.get("_orig_mod", value) if type(value).__name__ == "OptimizedModule" else value


def _with_members(name: str, value: object) -> Iterator[tuple[str, Any]]:
    """A variable, and what it holds directly if it is a small container or an object of the user's."""
    yield name, value
    if type(value) in (list, tuple):
        items: Any = value
        yield from ((f"{name}[{index}]", item) for index, item in enumerate(items[:_MAX_ITEMS]))
    elif type(value) is dict and len(value) <= _MAX_ITEMS:
        yield from ((f"{name}[{key!r}]", item) for key, item in list(value.items()) if type(key) is str)
    elif not _is_a(value, torch.nn.Module) and not _is_a(value, type):
        home = getattr(sys.modules.get(type(value).__module__), "__dict__", {}).get("__file__")
        if type(value).__module__ == "__main__" or (isinstance(home, str) and is_user_file(home)):
            members = inspect.getattr_static(value, "__dict__", None) and object.__getattribute__(value, "__dict__")
            prefix = "" if name == "self" else f"{name}."
            yield from ((f"{prefix}{key}", item) for key, item in list((members or {}).items()))


def _source_parameter(tensor: torch.Tensor) -> torch.Tensor | None:
    """The Parameter of which a tensor is a view, or the result of one op."""
    source = tensor._base
    if source is None and (node := read_grad_fn(tensor)) is not None:
        edges = [following for following, _ in node.next_functions if following is not None]
        source = edges[0].variable if len(edges) == 1 and type(edges[0]) is AccumulateGrad else None
    return source if _is_a(source, torch.nn.Parameter) else None


class Names:
    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors
        self._modules: dict[int, ModuleName] = {}
        self.classes: dict[str, str] = {}  # By the module's path.
        self._searches = 0
        # Hears of every tensor that a search finds, also one that no recorded op has used.
        self.on_named: Callable[[torch.Tensor, Ownership], None] = lambda _tensor, _ownership: None

    def of_running_module(self, call_frame: FrameType) -> ModuleName:
        module = _uncompiled(call_frame.f_locals["self"])
        name = self._modules.get(id(module))
        if name is None:
            self.search_stack(call_frame)
            name = self._entry(module)
        return name

    def of_modules(self, ids: set[int], frame: FrameType) -> dict[int, ModuleName]:
        """For those that run inside a compiled region, and so have no frames. Some may not be found."""
        if not ids <= self._modules.keys():
            self.search_stack(frame)
        return {key: self._modules[key] for key in ids if key in self._modules}

    def search_stack(self, innermost: FrameType) -> None:
        if self._searches < _MAX_SEARCHES:
            self._searches += 1
            self.search(list(outward(innermost))[::-1])

    def search(self, frames: Iterable[FrameType], extra: dict[str, Any] | None = None) -> None:
        """Takes names from frames, outermost first. A name once given stays."""
        scopes = [dict(extra or {})]
        for frame in frames:
            if is_runner(frame.f_code):
                del scopes[1:]  # Whatever started the runner is no part of the script.
            elif is_user_file(frame.f_code.co_filename):
                scopes += [dict(frame.f_globals), variables_of(frame)]
            elif frame.f_code.co_name == "_call_impl":
                scopes.append({"self": frame.f_locals.get("self")})
        named = [(name, value) for scope in scopes for name, value in scope.items() if not name.startswith("_")]
        found = [(label, _uncompiled(item)) for name, value in named for label, item in _with_members(name, value)]
        modules = {id(value): (name, value) for name, value in reversed(found) if _is_a(value, torch.nn.Module)}
        # The largest first, so that `layers.0` wins over the loop variable `layer`.
        unregistered: list[tuple[Any, Ownership]] = []
        for name, module in sorted(modules.values(), key=lambda entry: -sum(1 for _ in entry[1].modules())):
            self._name_module(type(module).__name__ if name == "self" else name, module, unregistered)
        # What some module registers is known by that name, wherever else it is kept.
        for value, ownership in unregistered:
            self._name_tensor(value, ownership)
        for name, value in found:
            if _is_a(value, torch.Tensor):
                self._name_tensor(value, Ownership(name))
        for value, ownership in unregistered:
            if ownership.attachment == "attribute" and (source := _source_parameter(value)) is not None:
                self.on_named(source, ownership._replace(attachment="converted"))

    def _entry(self, module: torch.nn.Module) -> ModuleName:
        key = id(module)
        if key not in self._modules:
            ref = weakref.ref(module, lambda _: self._modules.pop(key, None))
            self._modules[key] = ModuleName(type(module).__name__, ref)
        return self._modules[key]

    def _name_module(self, name: str, root: torch.nn.Module, unregistered: list[tuple[Any, Ownership]]) -> None:
        """Also names the modules that it keeps in plain containers, and adds other tensors to `unregistered`."""
        seen: set[torch.nn.Module] = set()
        trees = [(name, root, "registered")]
        for prefix, tree, attachment in trees:
            for path, module in tree.named_modules(memo=seen, prefix=prefix):
                entry = self._entry(module)
                if not entry.is_final:
                    entry.path, entry.is_final = path.replace("._orig_mod", ""), True
                    self.classes[entry.path] = type(module).__name__
                place = entry.path, self._entry(root).path
                for member, value in [*module._parameters.items(), *module._buffers.items()]:
                    if _is_a(value, torch.Tensor):
                        self._name_tensor(value, Ownership(f"{entry.path}.{member}", *place, attachment))
                for member, value in list(vars(module).items()):
                    if _is_a(value, torch.Tensor):
                        unregistered.append((value, Ownership(f"{entry.path}.{member}", *place, "attribute")))
                    elif type(value) in (list, tuple, dict) and not member.startswith("_"):
                        for label, item in _with_members(f"{entry.path}.{member}", value):
                            if _is_a(item, torch.nn.Module):
                                trees.append((label, item, "container"))
                            elif _is_a(item, torch.nn.Parameter):
                                unregistered.append((item, Ownership(label, *place, "container")))

    def _name_tensor(self, tensor: torch.Tensor, ownership: Ownership) -> None:
        tracked = self._tensors.known.get(id(tensor))
        if tracked is not None and tracked.name is None:
            tracked.name = ownership.name
            tracked.is_parameter = _is_a(tensor, torch.nn.Parameter)
        self.on_named(tensor, ownership if tracked is None else ownership._replace(name=tracked.name or ownership.name))
