// Ops that reduce, accumulate or rank along axes.
#include "core/load/exported/onnx/lowering.h"
#include "core/ops/support/strides.h"

#include <limits>

namespace retrograde::exported::onnx {
namespace {

using Reduce = Tensor (*)(const Tensor& x, const Shape& axes, bool keep);

void addReduction(Lowerings& table, std::string_view name, Reduce reduce) {
    const auto rule = [reduce](Op op) {
        const Tensor x = op[0];
        const Shape axes = op.integers(1, "axes").shape();
        if (axes.empty() && op.attribute("noop_with_empty_axes", 0).boolean()) {
            // Each element is reduced alone, which still takes its square or its logarithm.
            return ops::to(reduce(ops::unsqueeze(x, 0), {0}, false), x.dtype());
        }
        const Shape wrapped = axes.empty() ? ops::allDims(x.dim()) : ops::wrapDims(axes, x.dim());
        return ops::to(reduce(x, wrapped, op.attribute("keepdims", 1).boolean()), x.dtype());
    };
    table.add(name, rule, 1);
}

Tensor floating(const Tensor& x) {
    return isFloating(x.dtype()) ? x : ops::to(x, DType::Float64);
}

Tensor product(const Tensor& x, const Shape& axes, bool keep) {
    Tensor result = x;
    for (const Int axis : axes) {
        result = aten("prod.dim_int", result, axis, true);
    }
    return keep ? result : aten("squeeze.dims", result, axes);
}

Value lowestOf(DType dtype) {
    if (isFloating(dtype)) {
        return -std::numeric_limits<double>::infinity();
    }
    return dtype == DType::Bool || dtype == DType::UInt8 ? 0 : INT64_MIN >> (64 - 8 * itemSize(dtype));
}

/// The largest of nothing is the lowest number there is, and the reverse.
Tensor extreme(const Tensor& x, const Shape& axes, bool keep, bool isLargest) {
    if (x.numel() > 0) {
        return aten(isLargest ? "amax" : "amin", x, axes, keep);
    }
    Tensor lowest = aten("full", ops::sum(x, axes, keep).sizes(), lowestOf(x.dtype()), x.dtype());
    if (isLargest) {
        return lowest;
    }
    return aten(isFloating(x.dtype()) ? "neg" : "bitwise_not", lowest);
}

Tensor positionOfExtreme(Op op, const char* overload) {
    const Int axis = op.axis(0);
    const bool keep = op.attribute("keepdims", 1).boolean();
    if (!op.attribute("select_last_index", 0).boolean()) {
        return aten(overload, op[0], axis, keep);
    }
    return aten("rsub.Scalar", aten(overload, aten("flip", op[0], Shape{axis}), axis, keep), op[0].size(axis) - 1);
}

Tensor accumulated(Op op, const char* overload, int identity) {
    const Shape axis{op.number(1).integer()};
    const bool isReversed = op.attribute("reverse", 0).boolean();
    const Tensor x = isReversed ? aten("flip", op[0], axis) : op[0];
    Tensor totals = aten(overload, x, axis[0], x.dtype());
    if (op.attribute("exclusive", 0).boolean() && x.numel() > 0) {
        totals = paddedAlong(totals, axis[0], 1, -1, identity);
    }
    return isReversed ? aten("flip", totals, axis) : totals;
}

/// Unlike topk, a stable sort gives the lower index to a tie.
Tensors topK(Op op) {
    const Int axis = op.axis(-1);
    Tensors sorted = atenAll("sort.stable", op[0], true, axis, op.attribute("largest", 1).boolean());
    for (Tensor& part : sorted) {
        part = ops::narrow(part, axis, 0, op.number(1).integer());
    }
    return sorted;
}

} // namespace

void addReductions(Lowerings& table) {
    using X = const Tensor&;
    using Axes = const Shape&;
    addReduction(table, "ReduceSum", ops::sum);
    addReduction(table, "ReduceProd", product);
    addReduction(table, "ReduceMean",
                 [](X x, Axes axes, bool keep) { return aten("mean.dim", floating(x), axes, keep); });
    addReduction(table, "ReduceMax", [](X x, Axes axes, bool keep) { return extreme(x, axes, keep, true); });
    addReduction(table, "ReduceMin", [](X x, Axes axes, bool keep) { return extreme(x, axes, keep, false); });
    addReduction(table, "ReduceL1",
                 [](X x, Axes axes, bool keep) { return aten("linalg_vector_norm", floating(x), 1, axes, keep); });
    addReduction(table, "ReduceL2",
                 [](X x, Axes axes, bool keep) { return aten("linalg_vector_norm", floating(x), 2, axes, keep); });
    addReduction(table, "ReduceLogSumExp", [](X x, Axes axes, bool keep) { return aten("logsumexp", x, axes, keep); });
    addReduction(table, "ReduceSumSquare",
                 [](X x, Axes axes, bool keep) { return ops::sum(ops::pow(x, 2), axes, keep); });
    addReduction(table, "ReduceLogSum", [](X x, Axes axes, bool keep) { return aten("log", ops::sum(x, axes, keep)); });
    table.add("ArgMax", [](Op op) { return positionOfExtreme(op, "argmax"); });
    table.add("ArgMin", [](Op op) { return positionOfExtreme(op, "argmin"); });
    table.add("CumSum", [](Op op) { return accumulated(op, "cumsum", 0); }, 1);
    table.add("CumProd", [](Op op) { return accumulated(op, "cumprod", 1); }, 1);
    table.add("TopK", topK, 1);
}

} // namespace retrograde::exported::onnx
