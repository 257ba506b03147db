// Ops that read or write elements by their positions.
#include "core/load/exported/onnx/lowering.h"
#include "core/ops/support/strides.h"

#include <algorithm>

namespace retrograde::exported::onnx {
namespace {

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

Tensor gatheredByCoordinates(Op op) {
    const Tensor indices = op[1];
    const Int batchRank = op.attribute("batch_dims", 0).integer();
    expect(batchRank >= 0 && batchRank < indices.dim(), "fewer batch dimensions than the indices have");
    std::vector<Tensor> positions;
    for (Int d = 0; d < batchRank; ++d) {
        Shape sizes(indices.dim() - 1, 1);
        sizes[d] = indices.size(d);
        positions.push_back(ops::reshape(aten("arange", sizes[d]), sizes));
    }
    std::ranges::copy(coordinatesOf(indices), std::back_inserter(positions));
    return aten("index.Tensor", op[0], positions);
}

Tensor scatteredAlong(Op op, const Tensor& x, Int axis, const Tensor& indices, const Tensor& updates) {
    const std::string reduction = op.attribute("reduction", "none").string();
    if (reduction == "none" || reduction == "add") {
        return aten(reduction == "add" ? "scatter_add" : "scatter.src", x, axis, indices, updates);
    }
    if (reduction != "max" && reduction != "min") {
        throw Unsupported("the reduction '" + reduction + "'");
    }
    return aten("scatter_reduce.two", x, axis, indices, updates, "a" + reduction);
}

Tensor scatteredByCoordinates(Op op) {
    const Tensor x = op[0];
    const std::string reduction = op.attribute("reduction", "none").string();
    if (reduction == "none" || reduction == "add") {
        return aten("index_put", x, coordinatesOf(op[1]), op[2], reduction == "add");
    }
    const Tensor targets =
        aten("index.Tensor", ops::reshape(aten("arange", x.numel()), x.sizes()), coordinatesOf(op[1]));
    const Tensor flat = ops::reshape(x, {-1});
    const Tensor positions = ops::reshape(targets, {-1});
    return ops::reshape(scatteredAlong(op, flat, 0, positions, ops::reshape(op[2], {-1})), x.sizes());
}

Tensor oneHot(Op op) {
    const Int depth = op.number(1).integer();
    const Tensor indices = ops::unsqueeze(wrapped(op[0], depth), -1);
    const Tensor isOn = aten("movedim.int", ops::eq(indices, aten("arange", depth)), -1, op.attribute("axis", -1));
    const Tensor off = aten("select.int", op[2], 0, 0);
    return ops::where(isOn, aten("select.int", op[2], 0, 1), off);
}

Tensor compressed(Op op) {
    const Tensor kept = ops::reshape(aten("nonzero", op[1]), {-1});
    if (op.attribute("axis").isNone()) {
        return aten("index_select", ops::reshape(op[0], {-1}), 0, kept);
    }
    return aten("index_select", op[0], op.axis(0), kept);
}

} // namespace

void addIndexingOps(Lowerings& table) {
    table.add("Slice", sliced, 1);
    table.add("Gather", gathered, 1);
    table.add(
        "GatherElements",
        [](Op op) { return aten("gather", op[0], op.axis(0), wrapped(op[1], op[0].size(op.axis(0)))); }, 1);
    table.add("GatherND", gatheredByCoordinates, 1);
    table.add("ScatterElements", [](Op op) {
        return scatteredAlong(op, op[0], op.axis(0), wrapped(op[1], op[0].size(op.axis(0))), op[2]);
    });
    table.add("ScatterND", scatteredByCoordinates);
    table.add("OneHot", oneHot, 0);
    table.add("Compress", compressed, 1);
    table.add("NonZero", [](Op op) { return aten("t", aten("nonzero", op[0])); });
    table.add(
        "Trilu",
        [](Op op) { return aten(op.attribute("upper", 1).boolean() ? "triu" : "tril", op[0], op.number(1, 0)); }, 1);
}

} // namespace retrograde::exported::onnx
