"""Turns the graphs of a compiled region into the JSON of the format, with the sizes of one call."""

from __future__ import annotations

import contextlib
import re
from typing import Any

from ..pytorch.graphs import Graph, GraphOp, Ref, evaluate
from ..source.files import is_user_file
from ..source.stacks import Stacks
from ..state.regions import Instance, Site
from .encoder import Json, Tables, constant

# How PyTorch says what a result of the forward graph is.
_ROLES = {"InputMutationAOTOutput": "input", "IntermediateBaseAOTOutput": "base", "PlainAOTOutput": "output"}


def encode_region(instance: Instance, stacks: Stacks, tables: Tables) -> Json:
    """Without `forward` if the graphs cannot be given."""
    capture = instance.region.capture
    fields: Json = {"stack": tables.stack(instance.stack), "backend": capture.backend, "id": capture.number}
    if instance.slots is not None:
        try:
            fields.update(_RegionEncoder(instance, stacks, tables).fields())
        except (NameError, SyntaxError, TypeError, ValueError):
            fields["obstacle"] = "sizes that depend on values"
    return fields


class _RegionEncoder:
    def __init__(self, instance: Instance, stacks: Stacks, tables: Tables) -> None:
        self._instance = instance
        self._region = instance.region
        self._stacks = stacks
        self._tables = tables
        self._sites = {name: position for position, name in enumerate(self._region.capture.sites)}

    def _name(self) -> str:
        """A module is compiled through wrappers, whose names say nothing."""
        root, module = self._region.capture.root, self._instance.module
        if root is None or (module is not None and (root.co_name == "forward" or not is_user_file(root.co_filename))):
            return module.path if module else ""
        return str(root.co_name)

    def fields(self) -> Json:
        instance, region, capture = self._instance, self._region, self._region.capture
        roles = region.forward.output_roles[: region.returns]
        ops_by_site: dict[str | None, list[str]] = {}
        for op in next(iter(capture.sources.values())).ops if capture.sources else ():
            ops_by_site.setdefault(op.site, []).append(op.name)
        fields: Json = {
            "name": self._name(),
            "sites": [self._site(site, ops_by_site.get(name)) for name, site in capture.sites.items()],
            "forward": self._graph(region.forward),
            "returns": [_role(role) for role in roles],
            "obstacle": capture.obstacle,
        }
        if capture.ending is not None:
            fields["ending"] = {"reason": capture.ending.reason, "stack": self._tables.stack(capture.ending.stack)}
        if instance.source is not None:
            fields["source"] = self._graph(instance.source)
        if region.backward is not None:
            tangents = [role for role in region.backward.input_roles if role.startswith("Tangent")]
            fields["tangents"] = [roles.index(role.partition("output=")[2][:-1]) for role in tangents]
            fields.update(backward=self._graph(region.backward), slots=self._slots(region.backward))
        if region.joint is not None:
            with contextlib.suppress(NameError, SyntaxError):
                fields["joint"] = self._graph(region.joint)
        return fields

    def _site(self, site: Site, ops: list[str] | None) -> Json:
        instance = self._instance
        module = instance.module and instance.module.path
        if site.module is not None:
            named = instance.modules.get(site.module[0])
            module = named.path if named else site.module[1]
        stack = self._tables.stack(self._stacks.joined(instance.stack, site.frames))
        return {"stack": stack, "module": module, "code": site.code, "ops": ops}

    def _slots(self, backward: Graph) -> list[Json]:
        donated = {backward.inputs[position] for position in self._region.metadata.bw_donated_idxs or ()}
        return [
            {"name": name, "donated": name in donated, "checked": slot.is_checked, "bytes": slot.bytes}
            | {"storage": slot.storage, "aliases": slot.aliases}
            for name, slot in zip(self._region.saved, self._instance.slots or ())
        ]

    def _graph(self, graph: Graph) -> Json:
        numbers = {name: position for position, name in enumerate(graph.tensors)}
        return {
            "values": [self._value(graph, name) for name in graph.tensors],
            "inputs": [numbers.get(name) for name in graph.inputs],
            "ops": [self._op(graph, op, numbers) for op in graph.ops],
            "outputs": [numbers.get(name or "") for name in graph.outputs],
        }

    def _value(self, graph: Graph, name: str) -> Json:
        kind = graph.tensors[name]
        shape, strides = (evaluate(f"[{each}]", self._instance.symbols) for each in (kind.sizes, kind.strides))
        value: Json = {
            "name": name,
            "dtype": kind.dtype,
            "shape": list(map(int, shape)),
            "strides": list(map(int, strides)),
        }
        if kind.device != "cpu":
            value["device"] = kind.device
        if name in graph.constants:
            elements = graph.constants[name]
            value.update(constant=True, elements=elements and [constant(each) for each in elements])
        return value

    def _op(self, graph: Graph, op: GraphOp, numbers: dict[str, int]) -> Json:
        def argument(value: Any) -> Any:
            if type(value) is not Ref:
                return [argument(item) for item in value] if isinstance(value, (list, tuple)) else constant(value)
            if value.name in graph.numbers:
                return constant(evaluate(graph.numbers[value.name], self._instance.symbols))
            return {"tensor": numbers[value.name]} if value.name in numbers else None

        outputs = [numbers.get(name or "") for name in op.results]
        fields = {"op": op.name, "args": list(map(argument, op.args)), "outputs": outputs}
        site = self._sites.get(op.site or "")
        optional: Json = {"site": site, "code": op.code if site is None else None, "grad": op.grad_mode or None}
        if op.schema is not None:
            optional.update(view=op.schema.is_view or None, writes=op.schema.written or None)
        return fields | {key: value for key, value in optional.items() if value is not None}


def _role(text: str) -> Json | None:
    kind, position = _ROLES.get(text.partition("(")[0]), re.search(r"idx=(\d+)", text)
    return {kind: int(position[1])} if kind and position else None
