"""Reads what the engine did with each op sample, does the same under PyTorch, and prints the differences."""

import json
import re
import sys
import warnings
from pathlib import Path

import torch

# These kernels use a size without checking it.
ENDS_PYTORCH = re.compile(r"(_weight_norm\S*|_?pdist\S*) no-(dims|elements)")
TOLERANCES = {torch.float64: 1e-8, torch.float32: 2e-4, torch.bfloat16: 6e-2, torch.float16: 1e-2}


def find_op(overload):
    name, _, suffix = overload.partition(".")
    return getattr(getattr(torch.ops.aten, name), suffix or "default")


def decode_tensor(entry):
    values = torch.tensor([float(value) for value in entry["values"]], dtype=torch.float64).reshape(entry["shape"])
    return values.to(getattr(torch, entry["dtype"]))


def decode(entry):
    if isinstance(entry, list):
        return [decode(item) for item in entry]
    if isinstance(entry, str) and isinstance(getattr(torch, entry, None), torch.memory_format):
        return getattr(torch, entry)
    if not isinstance(entry, dict):
        return entry
    if "float" in entry:
        return float(entry["float"])
    if "torch" in entry:
        return getattr(torch, entry["torch"])
    values = decode_tensor(entry)
    tensor = torch.empty_strided(entry["shape"], entry["strides"], dtype=values.dtype)
    tensor.data.copy_(values)
    return tensor.requires_grad_(entry["requires_grad"])


def flatten(items):
    if not isinstance(items, (list, tuple)):
        return [items]
    return [leaf for item in items for leaf in flatten(item)]


def floating_tensors(arguments):
    return [item for item in flatten(arguments) if isinstance(item, torch.Tensor) and item.is_floating_point()]


def filled_slots(node):
    names = []
    for attribute in dir(node):
        if attribute.startswith("_raw_saved_"):
            name = attribute.removeprefix("_raw_saved_")
            saved = getattr(node, f"_saved_{name}")
            if isinstance(saved, tuple):
                names += [f"{name}[{i}]" for i, item in enumerate(saved) if item is not None]
            elif saved is not None:
                names.append(name)
    return sorted(names)


def graph_of(tensors):
    pending = [tensor.grad_fn for tensor in tensors if tensor is not None]
    seen = {None}
    lines = []
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            following = [edge for edge, _ in node.next_functions]
            pending += following
            names = " ".join("None" if edge is None else type(edge).__name__ for edge in following)
            lines.append(f"{type(node).__name__}({' '.join(filled_slots(node))}) -> {names}")
    return lines


def significant_strides(shape, strides):
    return [stride for size, stride in zip(shape, strides, strict=True) if size > 1 and 0 not in shape]


def compare_tensors(what, ours, theirs, tolerance, fields):
    if len(ours) != len(theirs):
        yield f"{what}-count", f"{len(ours)} against {len(theirs)}"
        return
    for entry, tensor in zip(ours, theirs, strict=True):
        if entry == "workspace":
            continue
        if entry is None or tensor is None:
            if entry is not tensor:
                yield f"{what}-presence", f"{entry} against {tensor}"
            continue
        values = decode_tensor(entry)
        if (values.dtype, values.shape) != (tensor.dtype, tensor.shape):
            yield f"{what}-type", f"{values.dtype} {values.shape} against {tensor.dtype} {tensor.shape}"
            continue
        bound = max(tolerance, TOLERANCES.get(tensor.dtype, 0))
        if not torch.allclose(values.double(), tensor.detach().double(), rtol=bound, atol=bound, equal_nan=True):
            yield f"{what}-values", f"{values.flatten().tolist()} against {tensor.flatten().tolist()}"
        entry["strides"] = significant_strides(entry["shape"], entry["strides"])
        facts = {
            "strides": significant_strides(tensor.shape, tensor.stride()),
            "is_view": tensor._is_view(),
            "requires_grad": tensor.requires_grad,
            "version": tensor._version,
        }
        for field in fields:
            if entry[field] != facts[field]:
                yield f"{what}-{field}", f"{entry[field]} against {facts[field]}"


def run(op, row, arguments):
    if row["writes_first"]:
        first = arguments[0]
        arguments[0] = [item.clone() for item in first] if isinstance(first, list) else first.clone()
    given = list(zip(op._schema.arguments, arguments, strict=False))
    torch.manual_seed(5)
    result = op(*[v for p, v in given if not p.kwarg_only], **{p.name: v for p, v in given if p.kwarg_only})
    return [] if result is None else flatten(result)


def compare_backward(row, outputs, leaves, tolerance):
    roots = [output for output in outputs if output is not None and output.requires_grad]
    if "seeds" not in row or len(roots) != len(row["seeds"]):
        return
    create_graph = row["variant"] == "plain"
    try:
        gradients = torch.autograd.grad(
            roots, leaves, decode(row["seeds"]), allow_unused=True, create_graph=create_graph
        )
    except RuntimeError as error:
        if "error" not in row:
            yield "backward-error", f"only PyTorch raises: {error}"
        return
    if "gradients" not in row:
        yield "backward-error", f"only the engine raises: {row.get('error') or row['unsupported']}"
        return
    yield from compare_tensors("gradient", row["gradients"], gradients, tolerance, [])
    if row["gradient_graph"] != graph_of(gradients):
        yield "gradient-graph", f"{row['gradient_graph']} against {graph_of(gradients)}"


def compare_sample(row):
    if "unsupported" in row and "outputs" not in row:
        if row["variant"] == "plain":
            yield "error", row["unsupported"]
        return
    if ENDS_PYTORCH.fullmatch(f"{row['overload']} {row['variant']}"):
        return
    arguments = decode(row["arguments"])
    leaves = [tensor for tensor in floating_tensors(arguments) if tensor.requires_grad]
    tolerance = max((TOLERANCES[tensor.dtype] for tensor in floating_tensors(arguments)), default=0)
    try:
        outputs = run(find_op(row["overload"]), row, arguments)
    except (RuntimeError, IndexError, ValueError, TypeError) as error:
        if "outputs" in row or row["variant"] == "plain":
            yield "error", f"PyTorch raises: {error}"
        return
    if "outputs" not in row:
        yield "error", f"only the engine raises: {row['error']}"
        return
    yield from compare_tensors("output", row["outputs"], outputs, tolerance, ["strides", "is_view", "requires_grad"])
    yield from compare_tensors("argument", row["afterwards"], floating_tensors(arguments), tolerance, ["version"])
    if row["graph"] != graph_of(outputs):
        yield "graph", f"{row['graph']} against {graph_of(outputs)}"
    yield from compare_backward(row, outputs, leaves, tolerance)


def has_default(ours, theirs):
    if "default" not in ours or not theirs.has_default_value():
        return "default" not in ours and not theirs.has_default_value()
    default = decode(ours["default"])
    # ATen gives the default of an enumeration as a number, and spells out the default of an `int[N]`.
    is_enumeration = isinstance(default, (torch.dtype, torch.memory_format, torch.layout))
    return is_enumeration or set(flatten(default)) == set(flatten(theirs.default_value))


def compare_schema(row):
    try:
        op = find_op(row["overload"])
    except AttributeError:
        yield "schema", "PyTorch has no such overload"
        return
    ours = [(entry["name"], entry["keyword_only"], entry["optional"]) for entry in row["parameters"]]
    theirs = [(entry.name, entry.kwarg_only, "Optional" in str(entry.type)) for entry in op._schema.arguments]
    if ours != theirs or not all(map(has_default, row["parameters"], op._schema.arguments)):
        yield "schema", f"{row['parameters']} against {op._schema}"


def known_differences():
    lines = Path(__file__).with_name("known_differences.txt").read_text().splitlines()
    return [re.compile(line) for line in lines if line and not line.startswith("#")]


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    known = known_differences()
    rows = [json.loads(line) for line in sys.stdin]
    faults = 0
    for row in rows:
        for aspect, detail in compare_schema(row) if "parameters" in row else compare_sample(row):
            key = f"{row['overload']} {row.get('variant', 'schema')} {aspect}"
            if not any(pattern.fullmatch(key) for pattern in known):
                faults += 1
                print(f"{key} (sample {row.get('sample')}): {' '.join(detail.split())[:900]}")
    print(f"{len(rows)} schemas and calls compared, {faults} unexpected differences")
    return 1 if faults or not rows else 0


if __name__ == "__main__":
    sys.exit(main())
