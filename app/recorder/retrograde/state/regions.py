"""What is known of the regions that torch.compile has made."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..pytorch.graphs import Graph
from ..source.stacks import Frame, Stack


class Site(NamedTuple):
    """Where Dynamo was when it made a node of its graph."""

    frames: list[Frame]  # From the compiled function inwards.
    module: tuple[int, str] | None  # The id of the innermost one, and Dynamo's path to it.
    code: str | None  # The text of the line that PyTorch's graphs quote for it.


class Notice(NamedTuple):
    """A graph break or a recompilation."""

    kind: str
    reason: str
    stack: Stack


class Clip(NamedTuple):
    """A call that clips gradients, and that Dynamo has traced. With no gradient to clip, it leaves no op."""

    frames: list[Frame]  # From the compiled function to the call.
    parameters: set[int]  # Their ids.
    threshold: float | None


@dataclass(eq=False)
class Capture:
    """One graph of Dynamo's."""

    backend: str
    number: str  # Such as "0/1", for the second compilation of the first function.
    root: Any  # The code of the compiled function.
    sites: dict[str, Site]
    ending: Notice | None
    clips: list[Clip] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)  # DistributedDataParallel splits it into several.
    sources: dict[tuple[Any, ...], Graph] = field(default_factory=dict)  # By the signature of the inputs.
    obstacle: str | None = None  # What keeps its source from being traced.


@dataclass(eq=False)
class Region:
    """The graphs that AOTAutograd made. Without a backward one, it is for inference."""

    capture: Capture
    forward: Graph
    backward: Graph | None
    joint: Graph | None
    metadata: Any
    instances: weakref.WeakValueDictionary[tuple[Any, ...], Instance] = field(
        default_factory=weakref.WeakValueDictionary
    )

    def __post_init__(self) -> None:
        forward = self.forward
        self.returns = len(forward.outputs) if self.backward is None else self.metadata.num_forward_returns
        self.saved = [name for name in forward.outputs[self.returns :] if name in forward.tensors]
        self.unknowable = forward.unknowable(set(self.saved))
        self.is_dynamic = bool(forward.numbers) or any(
            not _are_numbers(each.sizes) for each in forward.tensors.values()
        )


def _are_numbers(sizes: str) -> bool:
    return not sizes or sizes.replace(", ", "").isdecimal()


class Slot(NamedTuple):
    bytes: int  # Of its storage.
    storage: int  # Equal for slots that share one.
    aliases: str | None  # "input" or "output", if it lies in the storage of one.
    is_checked: bool  # Whether a write to that would fail its version check.


@dataclass(eq=False)
class Instance:
    """A region, as called from one place with one set of sizes."""

    number: int
    region: Region
    stack: Stack
    symbols: dict[str, Any]
    source: Graph | None
    modules: dict[int, Any]  # The names of those at its sites, by their ids.
    module: Any  # That of the running one.
    slots: list[Slot] | None = None  # Known once a call has got to its end.
