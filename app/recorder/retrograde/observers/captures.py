"""Watches Dynamo and AOTAutograd compile, and keeps their graphs with the lines that each op comes from.

All that it uses is private to PyTorch. Where a name is missing or behaves otherwise, the region has no graphs.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
import re
import sys
import threading
import weakref
from collections.abc import Callable, Generator, Iterator
from typing import Any

from ..pytorch.clips import CLIPPING_FILE, THRESHOLD_NAMES
from ..pytorch.graph_text import parse_graph
from ..pytorch.graphs import Graph, elements_of
from ..pytorch.patches import Patches
from ..source.stacks import Frame
from ..state.recorder import Recorder
from ..state.regions import Capture, Clip, Notice, Region, Site
from .regions import RegionObserver

_GRAPH_COMPILE = "torch._functorch._aot_autograd.graph_compile"
_CACHED_RESULT = "torch._functorch._aot_autograd.aot_autograd_result"
_QUOTED_LINE = re.compile(r'File ".*", line \d+, in .*\n(.*)')
_MAX_NOTICES = 256
_RUNTIME_WRAPPERS = "torch._functorch._aot_autograd.runtime_wrappers"
_MAX_REASON = 300


class _Compiling(threading.local):
    capture: Capture | None = None
    joint: Graph | None = None
    sites_by_sequence: dict[int, str]


def _frames_of(translator: Any) -> list[Frame]:
    frames = []
    while translator is not None:
        instruction = translator.current_instruction
        frames.append(Frame.at(translator.f_code, getattr(instruction, "positions", None), translator.lineno))
        translator = translator.parent
    return frames[::-1]


def _site_of(node: Any, frames: list[Frame]) -> Site:
    modules = list(node.meta.get("nn_module_stack", {}).items())
    module = None
    if modules and (number := modules[-1][0].partition("@")[0]).isdecimal():
        module = int(number), re.sub(r"^\w\['(\w+)'\]", r"\1", modules[-1][1][0]).replace("._modules", "")
    quoted = _QUOTED_LINE.findall(node.meta.get("stack_trace") or "")
    return Site(frames, module, quoted[-1].strip() if quoted else None)


def _clip_threshold(translator: Any) -> float | None:
    """One that Dynamo has not looked at yet is peeked at, since looking would add a guard."""
    while translator is not None and translator.f_code.co_filename == CLIPPING_FILE:
        for name in THRESHOLD_NAMES:
            if (limit := translator.symbolic_locals.get(name)) is not None:
                value = getattr(limit, "value", None) if limit.is_realized() else limit.peek_value()
                return value if isinstance(value, (int, float)) else None
        translator = translator.parent
    return None


def _nodes_within(module: Any) -> Iterator[Any]:
    """The body of a checkpoint is a graph of its own, which stands in the place of the node that names it."""
    for node in module.graph.nodes:
        inner = getattr(module, node.target, None) if node.op == "get_attr" else None
        if hasattr(inner, "graph"):
            yield from _nodes_within(inner)
        elif node.op.startswith("call_"):
            yield node


def _origin_of(node: Any, sites: dict[str, Site]) -> str | None:
    """The first of the nodes that it was made from, through any number of passes, that is Dynamo's."""
    sources = node.meta.get("from_node") or ()
    while sources and sources[0].from_node:
        sources = sources[0].from_node
    return sources[0].name if sources and sources[0].name in sites else None


class CaptureObserver:
    def __init__(self, recorder: Recorder, patches: Patches, regions: RegionObserver) -> None:
        self._recorder = recorder
        self._regions = regions
        self._compiling = _Compiling()
        self._frames: weakref.WeakKeyDictionary[Any, list[Frame]] = weakref.WeakKeyDictionary()
        self._clips: weakref.WeakKeyDictionary[Any, list[Clip]] = weakref.WeakKeyDictionary()  # By graph's tracer.
        self._patches: Patches | None = patches

    def attach(self) -> None:
        """At the first compilation. While Dynamo is being imported, the rest of the compiler cannot be."""
        patches, self._patches = self._patches, None
        if patches is None:
            return
        for module, path, observer in (
            ("torch._dynamo.output_graph", "SubgraphTracer.create_node", self._node_made),
            ("torch._dynamo.variables.tensor", "TensorVariable.var_getattr", self._attribute_read),  # PyTorch 2.13.
            ("torch._dynamo.variables.tensor", "TensorVariable.tp_getattro_impl", self._attribute_read),  # 2.14.
            ("torch._dynamo.convert_frame", "get_and_maybe_log_recompilation_reasons", self._recompiled),
            (_GRAPH_COMPILE, "_log_joint_graph", self._joint_made),
            (_GRAPH_COMPILE, "_log_fw_bw_graphs", self._cut_made),
            (_GRAPH_COMPILE, "_aot_stage2b_inference_compile", self._inference_made),
            (_CACHED_RESULT, "GenericAOTAutogradResult._log_cached_graphs", self._cache_hit),
            (_RUNTIME_WRAPPERS, "_AOTDispatchAutogradFunctionFactory.build", self._function_built),
        ):
            with contextlib.suppress(ImportError, AttributeError):
                *owners, name = path.split(".")
                owner = functools.reduce(getattr, owners, importlib.import_module(module))
                patches.wrap(owner, name, functools.partial(self._watch, observer))

    def _watch(self, observer: Callable[..., Any], original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Each observer is a generator, which gets the call's result. An exception here could become a graph break."""
        steps = None
        with contextlib.suppress(Exception):
            steps = observer(*args, **kwargs)
            next(steps)
        result = original(*args, **kwargs)
        with contextlib.suppress(Exception):
            if steps is not None:
                steps.send(result)
        return result

    def _function_built(self, factory: Any) -> Generator[None, Any, None]:
        """A region binds its Function's `apply` while it is compiled, when our patch of that is suspended."""
        function = yield
        if self._regions.observed_apply is not None:
            function.apply = classmethod(self._regions.observed_apply)

    @contextlib.contextmanager
    def capturing(self, output: Any, module: Any) -> Iterator[Capture]:
        """Round the call of the back end on Dynamo's graph."""
        capture = Capture("", "", None, {}, None)
        with contextlib.suppress(Exception):
            capture = self._describe(output, module)
        outer, self._compiling.capture = self._compiling.capture, capture
        try:
            yield capture
        finally:
            self._compiling.capture = outer

    def _describe(self, output: Any, module: Any) -> Capture:
        backend = output.compiler_fn
        name = getattr(backend, "compiler_name", None) or getattr(backend, "__name__", "")
        number = str(sys.modules["torch._guards"].CompileContext.current_compile_id())
        sites = {node.name: _site_of(node, self._frames.get(node, [])) for node in _nodes_within(module)}
        clips = self._clips.get(output.root_tracer, [])
        return Capture(str(name), number, output.root_tx.f_code, sites, self._ending_of(output), clips)

    def note_graph_end(self, output: Any) -> None:
        """Dynamo is done with a function, or with as much of it as it can trace."""
        with contextlib.suppress(Exception):
            self._note(self._ending_of(output))

    def _ending_of(self, output: Any) -> Notice | None:
        reason = output.compile_subgraph_reason
        if not reason.graph_break:
            return None
        return self._notice("graph_break", reason.reason, output.root_tx.f_code, _frames_of(output.current_tx))

    def _notice(self, kind: str, reason: str, root: Any, frames: list[Frame]) -> Notice:
        recorder = self._recorder
        text = recorder.secrets.hidden_in(reason.strip().partition("\n")[0][:_MAX_REASON])
        return Notice(kind, text, recorder.stacks.joined(recorder.stacks.outside(recorder.here(), root), frames))

    def _note(self, notice: Notice | None) -> None:
        notices = self._recorder.notices
        if notice is not None and notice not in notices and len(notices) < _MAX_NOTICES:
            notices.append(notice)

    def _node_made(self, tracer: Any, *_args: Any, **_kwargs: Any) -> Any:
        node = yield
        self._frames[node] = _frames_of(tracer.output_graph.current_tx)

    def _attribute_read(self, tensor: Any, translator: Any, name: str) -> Any:
        yield
        if name == "grad" and translator.f_code.co_filename == CLIPPING_FILE:
            frames = list(
                itertools.takewhile(lambda each: each.code.co_filename != CLIPPING_FILE, _frames_of(translator))
            )
            clips = self._clips.setdefault(translator.output.root_tracer, [])
            if not clips or [each.position() for each in clips[-1].frames] != [each.position() for each in frames]:
                clips.append(Clip(frames, set(), _clip_threshold(translator)))
            clips[-1].parameters.add(id(tensor.as_proxy().node.meta["grapharg"].example))

    def _recompiled(self, _entries: Any, frame: Any, *_args: Any, **_kwargs: Any) -> Any:
        reasons = yield
        if reasons:
            self._note(self._notice("recompile", reasons[0], frame.f_code, [Frame(frame.f_code, -1)]))

    def _joint_made(self, module: Any, *_args: Any, **_kwargs: Any) -> Any:
        compiling = self._compiling
        compiling.joint, compiling.sites_by_sequence = None, {}
        text = yield
        sites = compiling.capture.sites if compiling.capture else {}
        # A node of a derivative has the sequence number of the forward op, and so have later ops that make no node.
        for node in reversed(module.graph.nodes):
            if (site := _origin_of(node, sites)) and "seq_nr" in node.meta:
                compiling.sites_by_sequence[node.meta["seq_nr"]] = site
        compiling.joint = self._read(text, module)

    def _cut_made(self, forward: Any, backward: Any, subclasses: Any, metadata: Any, *_args: Any) -> Any:
        texts = yield
        if subclasses is None:
            self._add(self._read(texts[0], forward), self._read(texts[1], backward), self._compiling.joint, metadata)

    def _inference_made(self, module: Any, _inputs: Any, subclasses: Any, metadata: Any, *_args: Any) -> Any:
        # The back end changes the graph as it compiles it.
        text = module.print_readable(print_output=False, include_stride=True, include_device=True, expanded_def=True)
        if subclasses is None:
            self._add(self._read(text, module), None, None, metadata)
        yield

    def _cache_hit(self, entry: Any, *_args: Any) -> Any:
        yield
        texts = entry.aot_forward_graph_str, entry.aot_backward_graph_str, entry.aot_joint_graph_str
        if entry.maybe_subclass_meta is None:
            forward, backward, joint = (text and parse_graph(text) for text in texts)
            self._add(forward, backward, joint, entry.runtime_metadata)

    def _read(self, text: str, module: Any) -> Graph:
        """With what only a cold compilation knows: the very node that each op comes from, and the constants."""
        graph = parse_graph(text)
        sites = self._compiling.capture.sites if self._compiling.capture else {}
        by_sequence = getattr(self._compiling, "sites_by_sequence", {})
        nodes = {node.name: node for node in module.graph.nodes}
        for op in graph.ops:
            if (node := nodes.get(next(filter(None, op.results), ""))) is not None:
                is_derivative = node.meta.get("partitioner_tag") == "is_backward"
                op.site = by_sequence.get(node.meta.get("seq_nr", -1)) if is_derivative else _origin_of(node, sites)
        with sys.modules["torch"]._C._DisableTorchDispatch():
            for name in graph.constants:
                graph.constants[name] = elements_of(getattr(module, nodes[name].target))
        return graph

    def _add(self, forward: Graph, backward: Graph | None, joint: Graph | None, metadata: Any) -> None:
        if self._compiling.capture is not None and self._compiling.capture.root is not None:
            self._regions.add(Region(self._compiling.capture, forward, backward, joint, metadata))
