// Running sums and products.

#include "core/ops/families.h"
#include "core/ops/reductions/reduction.h"

#include <cmath>
#include <numeric>

namespace retrograde::ops {
namespace {

/// Accumulates in T, which is double or int64.
template <class T, class Combine>
void scan(OpCall& op, DType dtype, Combine combine) {
    const Array self = op.array("self");
    const Reduction reduction(op);
    const Array result = op.output(self.sizes, dtype);
    if (!op.hasValues()) {
        return;
    }
    const Array lanes = reduction.lanesOf(self, std::is_integral_v<T> ? DType::Int64 : DType::Float64).clone();
    for (std::int64_t lane = 0; lane < reduction.laneCount; ++lane) {
        T* first = lanes.mutableData<T>() + lane * reduction.laneLength;
        std::partial_sum(first, first + reduction.laneLength, first, combine);
    }
    reduction.storeLanes(result, lanes);
}

template <class Combine>
void accumulate(OpCall& op) {
    const DType dtype = accumulationType(op);
    if (isDifferentiable(dtype)) {
        scan<double>(op, dtype, Combine());
    } else {
        scan<std::int64_t>(op, dtype, Combine());
    }
}

void logCumSumExp(OpCall& op) {
    requireFloating(op, op.tensor("self").dtype());
    scan<double>(op, op.tensor("self").dtype(), [](double a, double b) {
        return std::isinf(a) && a == b ? a : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
    });
}

Tensor backwards(const char* scanOp, const Tensor& terms, const Value& dim) {
    return aten("flip", aten(scanOp, aten("flip", terms, dim.shape()), dim), dim.shape());
}

bool isTrivial(Node n) {
    return n.grad().numel() <= 1 || n.grad().size(n["dim"].integer()) == 1;
}

Tensor runningSumGradient(Node n) {
    const Tensor gradient = to(n.grad(), n.layout("self").dtype);
    return isTrivial(n) ? gradient : backwards("cumsum", gradient, n["dim"]);
}

/// Dividing by a factor gives its gradient unless it is 0. The first 0 of a lane gets the gradient that
/// it would have as a 1, and every factor after it gets none.
Tensor runningProductGradient(Node n) {
    const Tensor self = n.saved("self");
    const Value& dim = n["dim"];
    if (isTrivial(n)) {
        return n.grad();
    }
    if (isFreeOfZeros(self)) {
        return backwards("cumsum", n.saved("result") * n.grad(), dim) / self;
    }
    const Tensor isZero = eq(self, 0);
    const Tensor isFirstZero = aten("logical_and", isZero, eq(aten("cumsum", isZero, dim), 1));
    const Tensor skipping = aten("cumprod", aten("masked_fill.Scalar", self, isFirstZero, 1), dim);
    const Tensor isBefore = eq(aten("cumsum", isZero, dim), 0);
    const Tensor before = backwards("cumsum", keptWhere(isBefore, n.saved("result") * n.grad()), dim);
    return where(isFirstZero, backwards("cumsum", skipping * n.grad(), dim),
                 keptWhere(isBefore, before / aten("masked_fill.Scalar", self, isZero, 1)));
}

/// Works on logarithms to avoid overflow, so the gradient's two signs are summed apart.
Tensor logCumSumExpGradient(Node n) {
    const auto share = [&](const Tensor& gradient) {
        const Tensor isPositive = gt(gradient, 0);
        const Tensor logarithm = aten("log", aten("where.ScalarOther", isPositive, gradient, 1));
        const Tensor terms = aten("where.ScalarOther", isPositive, logarithm, -1e30) - n.saved("result");
        return aten("exp", backwards("logcumsumexp", terms, n["dim"]) + n.saved("self"));
    };
    return share(n.grad()) - share(-n.grad());
}

} // namespace

void defineScanOps(Registry& registry) {
    registry.op("cumsum(Tensor self, int dim, *, ScalarType? dtype=None)")
        .forward(accumulate<std::plus<>>)
        .alsoInPlace("cumsum_")
        .node("CumsumBackward0", {"self"})
        .derivative(selfFormula(runningSumGradient))
        .spelled(kMethod)
        .sample(arguments("real(3,2), 0"));
    registry.op("cumprod(Tensor self, int dim, *, ScalarType? dtype=None)")
        .forward(accumulate<std::multiplies<>>)
        .alsoInPlace("cumprod_")
        .node("CumprodBackward0", {"self"})
        .saves("self")
        .savesOutput()
        .derivative(selfFormula(runningProductGradient))
        .spelled(kMethod)
        .sample(arguments("real(2,3), 1"));
    registry.op("logcumsumexp(Tensor self, int dim)")
        .forward(logCumSumExp)
        .node("LogcumsumexpBackward0", {"self"})
        .saves("self")
        .savesOutput()
        .derivative(selfFormula(logCumSumExpGradient))
        .sample(arguments("real(2,3), 1"));
}

} // namespace retrograde::ops
