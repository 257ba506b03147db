// Ops that make tensors or change their shapes.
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
    if (op.node.attributes.begin()->first.starts_with("value_string")) {
        throw Unsupported("strings");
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
    const Shape given = op.integers(1, "axes").shape();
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

Tensors split(Op op) {
    if (const Value sizes = op.integers(1, "split"); !sizes.isNone()) {
        return atenAll("split_with_sizes", op[0], sizes, op.axis(0));
    }
    return atenAll("chunk", op[0], op.node.outputs.size(), op.axis(0));
}

/// Pads with copies of the tensor's own elements, along any axis and by any amount.
Tensor paddedByCopies(const Tensor& x, Int axis, Int before, Int after, const std::string& mode) {
    const Int size = x.size(axis);
    expect(size > 0, "elements to pad with");
    Tensor positions = aten("arange.start", -before, size + after);
    if (mode == "edge" || size == 1) {
        positions = aten("clamp", positions, 0, size - 1);
    } else if (mode == "wrap") {
        positions = aten("remainder.Scalar", positions, size);
    } else {
        positions = aten("remainder.Scalar", positions, 2 * (size - 1));
        positions = aten("minimum", positions, aten("rsub.Scalar", positions, 2 * (size - 1)));
    }
    return aten("index_select", x, axis, positions);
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
    Tensor result = x;
    for (std::size_t i = 0; i < axes.size(); ++i) {
        if (given[i] != 0 || given[axes.size() + i] != 0) {
            result = paddedByCopies(result, axes[i], given[i], given[axes.size() + i], mode);
        }
    }
    return result;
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

Tensor spaceToDepth(Op op) {
    const Tensor x = aten("pixel_unshuffle", op[0], op.attribute("blocksize"));
    const Tensor split = ops::reshape(x, {x.size(0), op[0].size(1), -1, x.size(2), x.size(3)});
    return ops::reshape(aten("transpose.int", split, 1, 2), x.sizes());
}

Tensor squeezed(Op op) {
    const Value axes = op.integers(1, "axes");
    return axes.isNone() ? aten("squeeze", op[0]) : aten("squeeze.dims", op[0], axes);
}

Tensor eyeLike(Op op) {
    const Tensor x = op[0];
    const Value code = op.attribute("dtype");
    const Tensor rows = ops::unsqueeze(aten("add.Scalar", aten("arange", x.size(0)), op.attribute("k", 0)), 1);
    return ops::to(ops::eq(rows, aten("arange", x.size(1))), code.isNone() ? x.dtype() : dtypeOf(code.integer()));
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
    table.add("Squeeze", squeezed, 1);
    table.add("Unsqueeze", unsqueezed, 1);
    table.add("Transpose", transposed);
    table.add("Expand", [](Op op) { return ops::expand(op[0], broadcastShapes(op[0].sizes(), op.integers(1))); }, 1);
    table.add("Tile", [](Op op) { return aten("repeat", op[0], op.integers(1)); }, 1);
    table.add("Concat", [](Op op) { return aten("cat", op.all(), op.attribute("axis")); });
    table.add("Split", split, 1);
    table.add("Pad", padded, 1);
    table.add("DepthToSpace", depthToSpace);
    table.add("SpaceToDepth", spaceToDepth);
    table.add("EyeLike", eyeLike, 0);
}

} // namespace retrograde::exported::onnx
