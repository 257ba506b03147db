// The distinct elements of a tensor. PyTorch has no derivative for these.

#include "core/ops/families.h"
#include "core/ops/support/definition.h"
#include "core/ops/support/strides.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace retrograde::ops {
namespace {

/// Outputs the distinct slices along a dimension, or with none the distinct elements; the inverse; and the counts.
void outputDistinct(OpCall& op, const Value& dim, bool sorts) {
    requireValues(op);
    const Array self = op.array("self");
    Shape order = allDims(self.dim());
    if (!dim.isNone()) {
        if (self.numel() == 0 || self.dim() == 0) {
            throw Unsupported("unique along a dimension of an empty tensor");
        }
        std::swap(order[0], order[wrapDims({dim.integer()}, self.dim())[0]]);
    }
    const Array slices = self.viewed(permuted(self, order)).packed();
    const std::int64_t count = dim.isNone() ? self.numel() : slices.sizes[0];
    const std::int64_t width = dim.isNone() ? 1 : slices.numel() / count;
    const std::vector<double> reals = slices.toDoubles();
    const std::vector<std::int64_t> integers =
        isFloating(self.dtype) ? std::vector<std::int64_t>(reals.size()) : slices.toIntegers();
    // NaN comes last, and equals nothing.
    const auto keyOf = [&](std::int64_t at) {
        return std::tuple(integers[at], std::isnan(reals[at]) ? at + 1 : 0, std::isnan(reals[at]) ? 0 : reals[at]);
    };
    const auto precedes = [&](std::int64_t a, std::int64_t b) {
        std::int64_t i = 0;
        while (i + 1 < width && keyOf(a * width + i) == keyOf(b * width + i)) {
            ++i;
        }
        return keyOf(a * width + i) < keyOf(b * width + i);
    };
    std::vector<std::int64_t> positions(count);
    std::iota(positions.begin(), positions.end(), 0);
    if (sorts) {
        std::ranges::stable_sort(positions, precedes);
    }
    std::vector<std::int64_t> firsts;
    std::vector<std::int64_t> counts;
    std::vector<std::int64_t> inverse(count);
    for (const std::int64_t position : positions) {
        if (firsts.empty() || precedes(firsts.back(), position) || precedes(position, firsts.back())) {
            firsts.push_back(position);
            counts.push_back(0);
        }
        ++counts.back();
        inverse[position] = std::ssize(firsts) - 1;
    }
    const auto rowOf = [&](const Array& rows, std::int64_t row) {
        return rows.viewed({{width}, {1}, rows.offset + row * width, rows.dtype});
    };
    Shape sizes = dim.isNone() ? Shape{0} : slices.sizes;
    sizes[0] = std::ssize(firsts);
    const Array distinct = Array::empty(sizes, self.dtype);
    for (std::int64_t i = 0; i < sizes[0]; ++i) {
        copyInto(rowOf(distinct, i), rowOf(slices, firsts[i]));
    }
    op.setOutput(dim.isNone() ? distinct : distinct.viewed(permuted(distinct, order)));
    const bool givesAll = !dim.isNone();
    const bool givesInverse = givesAll || op["return_inverse"].boolean() || op["return_counts"].boolean();
    const Shape inverseSizes = givesAll ? Shape{count} : self.sizes;
    op.setOutput(givesInverse ? Array::fromIntegers(inverseSizes, DType::Int64, inverse)
                              : Array::empty({0}, DType::Int64));
    op.setOutput(givesAll || op["return_counts"].boolean()
                     ? Array::fromIntegers({std::ssize(counts)}, DType::Int64, counts)
                     : Array::empty({0}, DType::Int64));
}

} // namespace

void defineUniqueOps(Registry& registry) {
    registry.op("_unique2(Tensor self, bool sorted=True, bool return_inverse=False, bool return_counts=False)")
        .forward([](OpCall& op) { outputDistinct(op, {}, true); })
        .node("Unique2Backward0", {"self"})
        .differentiableOutputs(1)
        .sample(arguments("index<3>(2,3), True, True, True"));
    registry
        .op("unique_dim(Tensor self, int dim, bool sorted=True, bool return_inverse=False, bool return_counts=False)")
        .forward([](OpCall& op) { outputDistinct(op, op["dim"], true); })
        .node("UniqueDimBackward0", {"self"})
        .differentiableOutputs(1)
        .sample(arguments("index<2>(2,5), 1, True, True, True"));
    registry.op("unique_consecutive(Tensor self, bool return_inverse=False, bool return_counts=False, int? dim=None)")
        .forward([](OpCall& op) { outputDistinct(op, op["dim"], false); })
        .node("UniqueConsecutiveBackward0", {"self"})
        .differentiableOutputs(1)
        .sample(arguments("index<2>(6), True, True"));
}

} // namespace retrograde::ops
