// `cdist`: the distance of each row of one matrix from each row of another.
#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/support.h"
#include "core/ops/support/definition.h"

#include <cmath>

namespace retrograde::nn {
namespace {

struct PairSizes {
    explicit PairSizes(const Arguments& op) : dtype(floatingType(op, {"x1", "x2"})) {
        const Tensor& x1 = op.tensor("x1");
        const Tensor& x2 = op.tensor("x2");
        require(x1.dim() >= 2 && x2.dim() >= 2 && x1.sizes().back() == x2.sizes().back(),
                "cdist needs two matrices with rows of one length, but got shapes {} and {}", x1.sizes(), x2.sizes());
        batch = broadcastShapes(leading(x1.sizes(), x1.dim() - 2), leading(x2.sizes(), x2.dim() - 2));
        rows1 = x1.size(x1.dim() - 2);
        rows2 = x2.size(x2.dim() - 2);
        length = x1.sizes().back();
    }

    Shape matrices(Int rows, Int columns) const { return joined(batch, {rows, columns}); }

    Array doubles(const Tensor& tensor, Int rows, Int columns) const {
        return laidOut(tensor.array(), Layout::contiguous(matrices(rows, columns), DType::Float64));
    }

    /// Calls `visit(pair, start1, start2)` with the place of each pair in the result, and of its rows in the inputs.
    template <class Visit>
    void forEachPair(const Visit& visit) const {
        const Int allRows = numel(batch) * rows1;
        for (Int row = 0; row < allRows; ++row) {
            for (Int other = 0; other < rows2; ++other) {
                visit(row * rows2 + other, row * length, (row / rows1 * rows2 + other) * length);
            }
        }
    }

    DType dtype;
    Shape batch;
    Int rows1 = 0;
    Int rows2 = 0;
    Int length = 0;
};

double distanceOf(const double* a, const double* b, Int length, double p) {
    double total = 0;
    for (Int i = 0; i < length; ++i) {
        const double gap = std::abs(a[i] - b[i]);
        if (std::isinf(p)) {
            total = std::max(total, gap);
        } else {
            total += p == 2 ? gap * gap : p == 0 ? static_cast<double>(gap != 0) : std::pow(gap, p);
        }
    }
    return p == 0 || std::isinf(p) ? total : std::pow(total, 1 / p);
}

void computeDistances(OpCall& op, double p) {
    require(p >= 0, "cdist needs a p that is not negative, but got {}", p);
    const PairSizes sizes(op);
    const Array result = op.output(sizes.matrices(sizes.rows1, sizes.rows2), sizes.dtype);
    if (!op.hasValues()) {
        return;
    }
    const Array x1 = sizes.doubles(op.tensor("x1"), sizes.rows1, sizes.length);
    const Array x2 = sizes.doubles(op.tensor("x2"), sizes.rows2, sizes.length);
    const Array distances = Array::empty(result.sizes, DType::Float64);
    sizes.forEachPair([&](Int pair, Int start1, Int start2) {
        distances.mutableData<double>()[pair] =
            distanceOf(x1.data<double>() + start1, x2.data<double>() + start2, sizes.length, p);
    });
    copyInto(result, distances);
}

/// The derivative of a distance by one element of the difference. At a kink it is 0.
double slopeOf(double difference, double distance, double p, DType dtype) {
    if (difference == 0 || distance == 0 || p == 0) {
        return 0;
    }
    const double gap = std::abs(difference);
    const double rounded = dtype == DType::Float64 ? gap : static_cast<float>(gap);
    const double slope = std::isinf(p) ? static_cast<double>(rounded == distance) : std::pow(gap / distance, p - 1);
    return std::copysign(slope, difference);
}

void computeGradient(OpCall& op) {
    const PairSizes sizes(op);
    const Array result = op.output(sizes.matrices(sizes.rows1, sizes.length), sizes.dtype);
    if (!op.hasValues()) {
        return;
    }
    const Array x1 = sizes.doubles(op.tensor("x1"), sizes.rows1, sizes.length);
    const Array x2 = sizes.doubles(op.tensor("x2"), sizes.rows2, sizes.length);
    const Array grad = sizes.doubles(op.tensor("grad"), sizes.rows1, sizes.rows2);
    const Array distances = sizes.doubles(op.tensor("cdist"), sizes.rows1, sizes.rows2);
    const Array sums = Array::zeros(result.sizes, DType::Float64);
    const double p = op["p"].real();
    sizes.forEachPair([&](Int pair, Int start1, Int start2) {
        for (Int i = 0; i < sizes.length; ++i) {
            const double difference = x1.data<double>()[start1 + i] - x2.data<double>()[start2 + i];
            sums.mutableData<double>()[start1 + i] +=
                grad.data<double>()[pair] * slopeOf(difference, distances.data<double>()[pair], p, sizes.dtype);
        }
    });
    copyInto(result, sums);
}

void cdistDerivative(NodeCall& node) {
    const Tensor x1 = node.saved("x1");
    const Tensor x2 = node.saved("x2");
    const Tensor result = node.saved("result");
    if (node.needs("x1")) {
        node.give("x1", aten("_cdist_backward", contiguous(node.grad()), x1, x2, node["p"], result));
    }
    if (node.needs("x2")) {
        const Tensor distances = contiguous(transposed(result));
        node.give("x2", aten("_cdist_backward", contiguous(transposed(node.grad())), x2, x1, node["p"], distances));
    }
}

void euclideanDerivative(NodeCall& node) {
    const Tensor x1 = node.saved("x1");
    const Tensor x2 = node.saved("x2");
    const Tensor result = node.saved("result");
    const Tensor ratio = ops::zeroInPlaceWhere(ops::eq(result, 0), node.grad() / result);
    const Tensor towards2 = aten("matmul", ratio, x2);
    node.give("x1", x1 * sum(ratio, {-1}, true) - towards2);
    const Tensor towards1 = aten("matmul", transposed(ratio), x1);
    node.give("x2", x2 * unsqueeze(sum(ratio, {-2}), -1) - towards1);
}

/// PyTorch computes Euclidean distances between many rows by a matrix product, which has a node of its own.
Tensor cdist(const Arguments& op) {
    enum Mode : Int { kProductIfLarge, kAlwaysProduct, kNeverProduct };
    constexpr Int kManyRows = 25;
    const PairSizes sizes(op);
    const Int mode = op["compute_mode"].isNone() ? Int{kProductIfLarge} : op["compute_mode"].integer();
    require(mode >= kProductIfLarge && mode <= kNeverProduct, "cdist has no compute mode {}", mode);
    Tensor x1 = op.tensor("x1");
    Tensor x2 = op.tensor("x2");
    const bool usesProduct =
        mode == kAlwaysProduct || (mode == kProductIfLarge && std::max(sizes.rows1, sizes.rows2) > kManyRows);
    if (op["p"].real() != 2 || !usesProduct || x1.numel() == 0 || x2.numel() == 0) {
        return aten("_cdist_forward", x1, x2, op["p"], op["compute_mode"]);
    }
    if (const Int count = numel(sizes.batch); count != 1) {
        const auto stacked = [&](const Tensor& x, Int rows) {
            return view(contiguous(ops::expand(x, sizes.matrices(rows, sizes.length))), {count, rows, sizes.length});
        };
        x1 = stacked(x1, sizes.rows1);
        x2 = stacked(x2, sizes.rows2);
    }
    return view(aten("_euclidean_dist", x1, x2), sizes.matrices(sizes.rows1, sizes.rows2));
}

} // namespace

void defineAllPairs(Registry& registry) {
    registry.op("cdist(Tensor x1, Tensor x2, float p=2., int? compute_mode=None)").composite(cdist);
    registry.op("_cdist_forward(Tensor x1, Tensor x2, float p, int? compute_mode)")
        .forward([](OpCall& op) { computeDistances(op, op["p"].real()); })
        .node("CdistBackward0", {"x1", "x2"})
        .saves("x1")
        .saves("x2")
        .savesOutput()
        .derivative(cdistDerivative)
        .sample(ops::arguments("real(2,3,2), real(4,2), 2.0, None"))
        .sample(ops::arguments("real(3,2), real(4,2), 1.5, None"));
    registry.op("_cdist_backward(Tensor grad, Tensor x1, Tensor x2, float p, Tensor cdist)")
        .forward(computeGradient)
        .node("CdistBackwardBackward0", {"grad", "x1", "x2", "cdist"})
        .sample(ops::arguments("real(3,4), real(3,2), real(4,2), 2.0, positive(3,4)"));
    registry.op("_euclidean_dist(Tensor x1, Tensor x2)")
        .forward([](OpCall& op) { computeDistances(op, 2); })
        .node("EuclideanDistBackward0", {"x1", "x2"})
        .saves("x1")
        .saves("x2")
        .savesOutput()
        .derivative(euclideanDerivative)
        .sample(ops::arguments("real(3,2), real(4,2)"));
}

} // namespace retrograde::nn
