// Ops that make tensors or move their elements.
#include "core/load/exported/onnx/lowering.h"
#include "core/ops/support/strides.h"

#include <algorithm>

namespace retrograde::exported::onnx {
namespace {

Tensor constantOf(Op op) {
    if (op.node.tensor) {
        return constant(*op.node.tensor);
    }
    expect(op.node.attributes.size() == 1, "one value");
    const Value& value = op.node.attributes.begin()->second;
    if (value.isNumber()) {
        return aten("scalar_tensor", value, value.is<double>() ? DType::Float32 : DType::Int64);
    }
    if (value.is<Value::Reals>()) {
        return constant(Array::fromDoubles({std::ssize(value.reals())}, DType::Float32, value.reals()));
    }
    const Shape integers = value.shape();
    return constant(Array::fromIntegers({std::ssize(integers)}, DType::Int64, {integers.data(), integers.size()}));
}

Tensor filled(Op op) {
    const Array value = op.node.tensor.value_or(Array::zeros({1}, DType::Float32));
    expect(value.numel() == 1, "a single value");
    return aten("full", op.integers(0), isFloating(value.dtype) ? Value(value.at(0)) : Value(value.integerAt(0)),
                value.dtype);
}

Tensor reshaped(Op op) {
    Shape sizes = op.integers(1);
    for (Int d = 0; d < std::ssize(sizes); ++d) {
        if (sizes[d] == 0 && !op.attribute("allowzero", 0).boolean()) {
            sizes[d] = op[0].size(d);
        }
    }
    return ops::reshape(op[0], sizes);
}

Tensor flattened(Op op) {
    const Tensor x = op[0];
    const auto split = x.sizes().begin() + (op.attribute("axis", 1).integer() == x.dim() ? x.dim() : op.axis(1));
    return ops::reshape(x, {numel({x.sizes().begin(), split}), numel({split, x.sizes().end()})});
}

Tensor unsqueezed(Op op) {
    Tensor x = op[0];
    const Shape given = op.integers(1);
    Shape axes = ops::wrapDims(given, x.dim() + std::ssize(given));
    std::sort(axes.begin(), axes.end());
    for (const Int axis : axes) {
        x = ops::unsqueeze(x, axis);
    }
    return x;
}

Tensor transposed(Op op) {
    Shape reversed = ops::allDims(op[0].dim());
    std::reverse(reversed.begin(), reversed.end());
    return aten("permute", op[0], op.attribute("perm", reversed));
}

Tensor slicedAlong(const Tensor& x, Int axis, Int start, Int end, Int step) {
    if (step > 0) {
        return aten("slice.Tensor", x, axis, start, end, step);
    }
    expect(step != 0 && step != INT64_MIN, "a step other than 0");
    // Position i is position -1 - i of the flipped tensor.
    return aten("slice.Tensor", aten("flip", x, Shape{axis}), axis, -1 - start, -1 - end, -step);
}

Tensor sliced(Op op) {
    const Shape starts = op.integers(1);
    const Shape ends = op.integers(2);
    const Shape axes = op.has(3) ? op.integers(3) : ops::allDims(std::ssize(starts));
    const Shape steps = op.has(4) ? op.integers(4) : Shape(starts.size(), 1);
    expect(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
           "as many starts, ends, axes and steps");
    Tensor x = op[0];
    for (std::size_t i = 0; i < starts.size(); ++i) {
        x = slicedAlong(x, axes[i], starts[i], ends[i], steps[i]);
    }
    return x;
}

Tensors split(Op op) {
    if (op.has(1)) {
        return atenAll("split_with_sizes", op[0], op.integers(1), op.axis(0));
    }
    return atenAll("chunk", op[0], op.node.outputs.size(), op.axis(0));
}

/// ONNX counts a negative index from the end.
Tensor wrapped(const Tensor& indices, Int size) {
    Tensor wide = ops::to(indices, DType::Int64);
    if (wide.hasValues()) {
        const std::vector<Int> values = wide.array().toIntegers();
        if (std::any_of(values.begin(), values.end(), [](Int index) { return index < 0; })) {
            return ops::where(ops::lt(wide, 0), aten("add.Scalar", wide, size), wide);
        }
    }
    return wide;
}

Tensor gathered(Op op) {
    const Tensor x = op[0];
    const Int axis = op.axis(0);
    const Tensor indices = op[1];
    if (indices.dim() == 0 && indices.hasValues()) {
        return aten("select.int", x, axis, op.number(1));
    }
    if (axis == 0 && x.dim() == 2) {
        return aten("embedding", x, wrapped(indices, x.size(0)));
    }
    std::vector<Tensor> positions(axis + 1);
    positions.back() = ops::to(indices, DType::Int64);
    return aten("index.Tensor", x, positions);
}

/// One index tensor for each leading dimension, from a tensor whose last dimension holds coordinates.
std::vector<Tensor> coordinatesOf(const Tensor& indices) {
    const Tensors parts = atenAll("unbind.int", indices, -1);
    return {parts.begin(), parts.end()};
}

bool accumulates(Op op) {
    const std::string reduction = op.attribute("reduction", "none").string();
    if (reduction != "none" && reduction != "add") {
        throw Unsupported("the reduction '" + reduction + "'");
    }
    return reduction == "add";
}

Tensor padded(Op op) {
    const Tensor x = op[0];
    const Shape given = op.integers(1);
    const Shape axes = op.has(3) ? ops::wrapDims(op.integers(3), x.dim()) : ops::allDims(x.dim());
    expect(x.dim() > 0 && given.size() == 2 * axes.size(), "two pads for each axis");
    Shape pads(2 * x.dim(), 0);
    for (std::size_t i = 0; i < axes.size(); ++i) {
        pads[2 * (x.dim() - 1 - axes[i])] = given[i];
        pads[2 * (x.dim() - 1 - axes[i]) + 1] = given[axes.size() + i];
    }
    const std::string mode = op.attribute("mode", "constant").string();
    if (mode == "constant") {
        return aten("constant_pad_nd", x, pads, op.number(2, 0));
    }
    // The other modes take pads for the spatial dimensions only.
    while (std::ssize(pads) > 2 * std::max<Int>(x.dim() - 2, 1) && pads.back() == 0 && pads[pads.size() - 2] == 0) {
        pads.resize(pads.size() - 2);
    }
    return aten("pad", x, pads, mode == "edge" ? "replicate" : mode == "wrap" ? "circular" : "reflect");
}

Tensor depthToSpace(Op op) {
    Tensor x = op[0];
    const Int block = op.attribute("blocksize").integer();
    if (op.attribute("mode", "DCR").string() == "DCR") {
        const Tensor split = ops::reshape(x, {x.size(0), numel({block, block}), -1, x.size(2), x.size(3)});
        x = ops::reshape(aten("transpose.int", split, 1, 2), x.sizes());
    }
    return aten("pixel_shuffle", x, block);
}

void addIndexingOps(Lowerings& table) {
    table.add("Slice", sliced, 1);
    table.add("Gather", gathered, 1);
    table.add(
        "GatherElements",
        [](Op op) { return aten("gather", op[0], op.axis(0), wrapped(op[1], op[0].size(op.axis(0)))); }, 1);
    table.add(
        "GatherND",
        [](Op op) {
            if (op.attribute("batch_dims", 0).integer() != 0) {
                throw Unsupported("batch_dims");
            }
            return aten("index.Tensor", op[0], coordinatesOf(op[1]));
        },
        1);
    table.add("ScatterElements", [](Op op) {
        return aten(accumulates(op) ? "scatter_add" : "scatter.src", op[0], op.axis(0),
                    wrapped(op[1], op[0].size(op.axis(0))), op[2]);
    });
    table.add("ScatterND",
              [](Op op) { return aten("index_put", op[0], coordinatesOf(op[1]), op[2], accumulates(op)); });
    table.add("NonZero", [](Op op) { return aten("t", aten("nonzero", op[0])); });
    table.add(
        "Trilu",
        [](Op op) { return aten(op.attribute("upper", 1).boolean() ? "triu" : "tril", op[0], op.number(1, 0)); }, 1);
}

} // namespace

void addShapeOps(Lowerings& table) {
    table.add("Identity", [](Op op) { return op[0]; });
    table.add("Constant", constantOf);
    table.add("ConstantOfShape", filled, 0);
    table.add(
        "Range",
        [](Op op) { return aten("arange.start_step", op.number(0), op.number(1), op.number(2), op.values(0).dtype); },
        0);
    table.add("Reshape", reshaped, 1);
    table.add("Flatten", flattened);
    table.add(
        "Squeeze",
        [](Op op) { return op.has(1) ? aten("squeeze.dims", op[0], op.integers(1)) : aten("squeeze", op[0]); }, 1);
    table.add("Unsqueeze", unsqueezed, 1);
    table.add("Transpose", transposed);
    table.add("Expand", [](Op op) { return ops::expand(op[0], broadcastShapes(op[0].sizes(), op.integers(1))); }, 1);
    table.add("Tile", [](Op op) { return aten("repeat", op[0], op.integers(1)); }, 1);
    table.add("Concat", [](Op op) { return aten("cat", op.all(), op.attribute("axis")); });
    table.add("Split", split, 1);
    table.add("Pad", padded, 1);
    table.add("DepthToSpace", depthToSpace);
    addIndexingOps(table);
}

} // namespace retrograde::exported::onnx
