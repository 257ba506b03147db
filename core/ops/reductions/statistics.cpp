// Variances, norms and logsumexp.

#include "core/ops/families.h"
#include "core/ops/reductions/reduction.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace retrograde::ops {
namespace {

/// Declares an output that holds `reduce(lane)` for each lane, which it gets as a span of floats or doubles.
template <class Reduce>
void reduceLanes(OpCall& op, const Reduction& reduction, DType dtype, const Reduce& reduce) {
    outputDoubles(op, reduction.sizes, dtype, [&] {
        const Array lanes = reduction.lanesOf(op.array("self"), dtype);
        std::vector<double> results(reduction.laneCount);
        withFloating(dtype, [&]<class T>(T) {
            for (std::int64_t lane = 0; lane < reduction.laneCount; ++lane) {
                results[lane] = reduce(std::span(lanes.data<T>() + lane * reduction.laneLength, reduction.laneLength));
            }
        });
        return results;
    });
}

/// The sum of `term(x)`, in several accumulators so that the additions overlap.
template <class T, class Term>
double sumOver(std::span<const T> lane, const Term& term) {
    std::array<double, 4> sums{};
    std::size_t i = 0;
    for (; i + 4 <= lane.size(); i += 4) {
        sums = {sums[0] + term(lane[i]), sums[1] + term(lane[i + 1]), sums[2] + term(lane[i + 2]),
                sums[3] + term(lane[i + 3])};
    }
    for (; i < lane.size(); ++i) {
        sums[0] += term(lane[i]);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

constexpr auto kMean = [](auto lane) {
    return sumOver(lane, [](double x) { return x; }) / static_cast<double>(lane.size());
};

double correctionOf(const Value& correction) {
    return correction.isNone() ? 1 : correction.real();
}

void spread(OpCall& op) {
    const Reduction reduction(op);
    const DType dtype = op.tensor("self").dtype();
    requireFloating(op, dtype);
    const double freedom = std::max(0.0, static_cast<double>(reduction.laneLength) - correctionOf(op["correction"]));
    const bool takesRoot = op.schema().name.starts_with("std");
    reduceLanes(op, reduction, dtype, [=](auto lane) {
        const double variance =
            sumOver(lane, [mean = kMean(lane)](double x) { return (x - mean) * (x - mean); }) / freedom;
        return takesRoot ? std::sqrt(variance) : variance;
    });
    if (op.schema().name.ends_with("_mean")) {
        reduceLanes(op, reduction, dtype, kMean);
    }
}

Tensor varianceGradient(Node n, const Tensor& gradient) {
    const Tensor self = n.saved("self");
    const Reduction reduction(n, true);
    const double freedom = static_cast<double>(reduction.laneLength) - correctionOf(n["correction"]);
    if (self.dim() == 0 || n["dim"].isNone()) {
        if (freedom <= 0) {
            return gradient * aten("where.Scalar", eq(self, aten("mean", self)), double{NAN}, double{INFINITY});
        }
        return 2 / freedom * gradient * (self - aten("mean", self));
    }
    const Tensor restored = self.dim() > 1 ? reduction.restored(gradient) : gradient;
    return 2 / freedom * restored * (self - aten("mean.dim", self, n["dim"], true));
}

Tensor deviationGradient(Node n, const Tensor& result) {
    return varianceGradient(n, zeroInPlaceWhere(eq(result, 0), n.grad() / (result * 2)));
}

template <bool TakesRoot>
void spreadAndMeanDerivative(NodeCall& node) {
    Tensor gradient;
    if (node.grad(0)) {
        gradient = TakesRoot ? deviationGradient(node, node.saved("result0")) : varianceGradient(node, node.grad());
    }
    if (node.grad(1)) {
        const Reduction reduction(node, true);
        const Tensor shared =
            aten("div.Scalar", expand(reduction.restored(node.grad(1)), node.sizes("self")), reduction.laneLength);
        gradient = gradient ? gradient + shared : shared;
    }
    node.give("self", gradient);
}

/// The overloads that take `unbiased` in place of a correction.
void defineUnbiased(Registry& registry, const std::string& name) {
    const auto decompose = [target = name + ".correction"](const Arguments& op) {
        const Value& keepdim = optionalArgument(op, "keepdim");
        return atenAll(target, op["self"], optionalArgument(op, "dim"), op["unbiased"].integer(),
                       !keepdim.isNone() && keepdim.boolean());
    };
    registry.op(name + "(Tensor self, bool unbiased=True)").compositeAll(decompose).sample(arguments("real(2,3)"));
    registry.op(name + ".dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False)")
        .compositeAll(decompose)
        .sample(arguments("real(2,3), [1], False"));
}

void defineSpreads(Registry& registry) {
    const std::string parameters =
        ".correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool keepdim=False)";
    registry.op("var" + parameters)
        .forward(spread)
        .node("VarBackward0", {"self"})
        .saves("self")
        .derivative(selfFormula([](Node n) { return varianceGradient(n, n.grad()); }))
        .tag(kReduction | kCheap)
        .spelled(kMethod)
        .hazard(Hazard::Spread)
        .sample(arguments("real(2,3)"))
        .sample(arguments("real(2,3,2), [0, 2], 0, True"));
    registry.op("std" + parameters)
        .forward(spread)
        .node("StdBackward0", {"self"})
        .saves("self")
        .savesOutput()
        .derivative(selfFormula([](Node n) { return deviationGradient(n, n.saved("result")); }))
        .tag(kReduction | kCheap)
        .spelled(kMethod)
        .hazard(Hazard::Spread)
        .sample(arguments("real(2,3), [1]"));
    registry.op("var_mean" + parameters)
        .forward(spread)
        .node("VarMeanBackward0", {"self"})
        .saves("self")
        .derivative(spreadAndMeanDerivative<false>)
        .tag(kReduction | kCheap)
        .hazard(Hazard::Spread)
        .sample(arguments("real(2,3), [1]"));
    registry.op("std_mean" + parameters)
        .forward(spread)
        .node("StdMeanBackward0", {"self"})
        .saves("self")
        .savesOutput("result0")
        .derivative(spreadAndMeanDerivative<true>)
        .tag(kReduction)
        .hazard(Hazard::Spread)
        .sample(arguments("real(2,3), [1]"));
    for (const char* name : {"var", "std", "var_mean", "std_mean"}) {
        defineUnbiased(registry, name);
    }
}

double orderOf(const Value& order) {
    return order.isNone() ? 2 : order.real();
}

/// Powers and their sum are rounded to T, so that a norm overflows and underflows where PyTorch's does.
template <class T>
double normOf(std::span<const T> lane, double order) {
    if (order == 2) {
        return std::sqrt(static_cast<T>(sumOver(lane, [](T x) { return x * x; })));
    }
    if (order == 0 || order == 1) {
        return sumOver(lane, [order](T x) { return order == 0 ? static_cast<T>(x != 0) : std::abs(x); });
    }
    if (std::isinf(order)) {
        return std::accumulate(lane.begin(), lane.end(), order > 0 ? 0.0 : -order, [order](double best, double x) {
            return std::isnan(x) || (order > 0 ? std::abs(x) > best : std::abs(x) < best) ? std::abs(x) : best;
        });
    }
    return std::pow(static_cast<T>(sumOver(lane, [order](T x) { return std::pow(std::abs(x), T(order)); })), 1 / order);
}

void norm(OpCall& op) {
    const Reduction reduction(op);
    const Value& dtype = optionalArgument(op, "dtype");
    const double order = orderOf(op.at(1));
    requireFloating(op, op.tensor("self").dtype());
    if (order < 0 || std::isinf(order)) {
        reduction.requireElements(op);
    }
    const DType resultType = dtype.isNone() ? op.tensor("self").dtype() : dtype.dtype();
    requireFloating(op, resultType);
    reduceLanes(op, reduction, resultType, [order](auto lane) { return normOf(lane, order); });
}

Tensor normGradient(const Tensor& gradient, const Tensor& self, const Tensor& norm, double order, const Shape& dims) {
    if (order == 0) {
        return {};
    }
    if (order == 1) {
        return aten("sgn", self) * gradient;
    }
    if (order == 2) {
        return gradient * zeroInPlaceWhere(eq(norm, 0), self / norm);
    }
    const Tensor size = aten("abs", self);
    if (std::isinf(order)) {
        const Tensor isExtreme = aten("logical_or", eq(size, norm), aten("isnan", size));
        return aten("sgn", self) * ((gradient / sum(isExtreme, dims, true)) * isExtreme);
    }
    if (order < 1) {
        return aten("sgn", self) * zeroInPlaceWhere(eq(self, 0), pow(size, order - 1)) * gradient *
               pow(norm, 1 - order);
    }
    const Tensor slope = order < 2 ? aten("sgn", self) * pow(size, order - 1) : self * pow(size, order - 2);
    return slope * zeroInPlaceWhere(eq(norm, 0), gradient / pow(norm, order - 1));
}

Tensor normGradient(Node n, const Value& order, bool hasDims) {
    const Reduction reduction(n, hasDims);
    const Tensor gradient = reduction.restored(n.grad());
    return normGradient(gradient, n.saved("self"), reduction.restored(n.saved("result")), orderOf(order),
                        reduction.dims);
}

Tensor distanceGradient(Node n) {
    return normGradient(n.grad(), n.saved("self") - n.saved("other"), n.saved("result"), n["p"].real(), {});
}

void distance(OpCall& op) {
    const DType dtype = resultType({op.tensor("self"), op.tensor("other")});
    const Shape sizes = broadcastShapes(op.tensor("self").sizes(), op.tensor("other").sizes());
    requireFloating(op, dtype);
    outputDoubles(op, {}, dtype, [&] {
        const auto valuesOf = [&](const Array& array) { return array.viewed(array.expanded(sizes)).toDoubles(); };
        std::vector<double> differences = valuesOf(op.array("self"));
        const std::vector<double> other = valuesOf(op.array("other"));
        std::transform(differences.begin(), differences.end(), other.begin(), differences.begin(), std::minus<>());
        return std::vector{normOf<double>(differences, op["p"].real())};
    });
}

Tensor vectorOrFrobeniusNorm(const Arguments& op) {
    const Value& order = op["ord"];
    const std::size_t rank = op["dim"].isNone() ? op.tensor("self").sizes().size() : op["dim"].shape().size();
    if (order.is<std::string>() ? order.string() != "fro" : !order.isNone() && rank != 1) {
        throw Unsupported("matrix norms other than the Frobenius norm are not supported");
    }
    return aten("linalg_vector_norm", op["self"], order.isNumber() ? order : Value(2), op["dim"], op["keepdim"],
                op["dtype"]);
}

void defineNorms(Registry& registry) {
    registry
        .op("linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None, bool keepdim=False, *, ScalarType? "
            "dtype=None)")
        .forward(norm)
        .node("LinalgVectorNormBackward0", {"self"})
        .saves("self")
        .savesOutput()
        .derivative(selfFormula([](Node n) { return normGradient(n, n["ord"], true); }))
        .tag(kReduction)
        .sample(arguments("real(2,3)"))
        .sample(arguments("real(2,3), 1, [1]"))
        .sample(arguments("real(2,3), inf, [0], True"))
        .sample(arguments("real(2,3), 3, [1]"))
        .sample(arguments("real(2,3), 1.5"))
        .sample(arguments("positive(2,3), 0.5"));
    registry.op("norm.Scalar(Tensor self, Scalar p=2)")
        .forward(norm)
        .node("NormBackward0", {"self"})
        .saves("self")
        .savesOutput()
        .derivative(selfFormula([](Node n) { return normGradient(n, n["p"], false); }))
        .tag(kReduction)
        .sample(arguments("real(2,3)"));
    registry.op("norm.ScalarOpt_dim(Tensor self, Scalar? p, int[1] dim, bool keepdim=False)")
        .forward(norm)
        .node("NormBackward1", {"self"})
        .saves("self")
        .savesOutput()
        .derivative(selfFormula([](Node n) { return normGradient(n, n["p"], true); }))
        .tag(kReduction)
        .sample(arguments("real(2,3), 2, [1]"));
    registry.op("dist(Tensor self, Tensor other, Scalar p=2)")
        .forward(distance)
        .node("DistBackward0", {"self", "other"})
        .saves("other")
        .saves("self")
        .savesOutput()
        .derivative(formulas({{"self", distanceGradient},
                              {"other", [](Node n) { return n["p"].real() == 0 ? Tensor() : -distanceGradient(n); }}}))
        .tag(kReduction)
        .sample(arguments("real(2,3), real(3)"));
    const char* rest = "int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None)";
    registry.op(fmt::format("linalg_norm(Tensor self, Scalar? ord=None, {}", rest))
        .composite(vectorOrFrobeniusNorm)
        .sample(arguments("real(2,3)"))
        .sample(arguments("real(2,3), 1, [0]"));
    registry.op(fmt::format("linalg_norm.ord_str(Tensor self, str ord, {}", rest))
        .composite(vectorOrFrobeniusNorm)
        .sample(arguments("real(2,3), 'fro'"));
}

void logSumExp(OpCall& op) {
    const DType dtype = op.tensor("self").dtype();
    reduceLanes(op, Reduction(op), isDifferentiable(dtype) ? dtype : DType::Float32, [](auto lane) {
        const double largest = lane.empty() ? 0 : *std::max_element(lane.begin(), lane.end());
        const double shift = std::isinf(largest) ? 0 : largest;
        return shift + std::log(sumOver(lane, [shift](double x) { return std::exp(x - shift); }));
    });
}

Tensor logSumExpGradient(Node n) {
    const Reduction reduction(n, true);
    const Tensor gradient = reduction.restored(n.grad());
    return gradient * aten("exp", n.saved("self") - reduction.restored(n.saved("result")));
}

} // namespace

void defineStatisticOps(Registry& registry) {
    defineSpreads(registry);
    defineNorms(registry);
    registry.op("logsumexp(Tensor self, int[1] dim, bool keepdim=False)")
        .forward(logSumExp)
        .node("LogsumexpBackward0", {"self"})
        .saves("self")
        .savesOutput()
        .derivative(selfFormula(logSumExpGradient))
        .tag(kReduction)
        .spelled(kMethod)
        .sample(arguments("real(2,3), [1]"));
}

} // namespace retrograde::ops
