// Reductions that fold their elements with one operation: sum, mean, prod, any and all.

#include "core/ops/families.h"
#include "core/ops/reductions/reduction.h"

#include <algorithm>
#include <numeric>

namespace retrograde::ops {
namespace {

Array selfAs(const OpCall& op, DType dtype) {
    const Array self = op.array("self");
    return self.dtype == dtype ? self : self.packed(dtype);
}

template <class Combine>
void foldIntegers(OpCall& op, const Reduction& reduction, DType dtype, std::int64_t start, Combine combine) {
    const Array result = op.output(reduction.sizes, dtype);
    if (!op.hasValues()) {
        return;
    }
    const Array lanes = reduction.lanesOf(op.array("self"), DType::Int64);
    const Array totals = Array::empty(reduction.sizes, DType::Int64);
    for (std::int64_t lane = 0; lane < reduction.laneCount; ++lane) {
        const auto* first = lanes.data<std::int64_t>() + lane * reduction.laneLength;
        totals.mutableData<std::int64_t>()[lane] = std::accumulate(first, first + reduction.laneLength, start, combine);
    }
    copyInto(result, totals);
}

void total(OpCall& op) {
    const Reduction reduction(op);
    const DType dtype = accumulationType(op);
    if (isDifferentiable(dtype)) {
        outputDoubles(op, reduction.sizes, dtype, [&] { return laneSums(selfAs(op, dtype), reduction); });
    } else {
        foldIntegers(op, reduction, dtype, 0, std::plus<>());
    }
}

void totalWithoutNan(OpCall& op) {
    const Reduction reduction(op);
    const DType dtype = accumulationType(op);
    outputDoubles(op, reduction.sizes, dtype, [&] {
        const Array terms = op.array("self").packed(DType::Float64).clone();
        auto* first = terms.mutableData<double>();
        std::replace_if(first, first + terms.numel(), [](double x) { return x != x; }, 0.0);
        return laneSums(terms, reduction);
    });
}

void mean(OpCall& op) {
    const Reduction reduction(op);
    const DType dtype = dtypeOr(op, op.tensor("self").dtype());
    requireFloating(op, dtype);
    outputDoubles(op, reduction.sizes, dtype, [&] {
        std::vector<double> means = laneSums(selfAs(op, dtype), reduction);
        for (double& value : means) {
            // A float32 sum overflows before it is divided.
            value = (dtype == DType::Float64 ? value : static_cast<float>(value)) /
                    static_cast<double>(reduction.laneLength);
        }
        return means;
    });
}

void product(OpCall& op) {
    const Reduction reduction(op);
    const DType dtype = accumulationType(op);
    if (!isDifferentiable(dtype)) {
        foldIntegers(op, reduction, dtype, 1, std::multiplies<>());
        return;
    }
    outputDoubles(op, reduction.sizes, dtype, [&] {
        const Array lanes = reduction.lanesOf(selfAs(op, dtype), DType::Float64);
        std::vector<double> products(reduction.laneCount);
        for (std::int64_t lane = 0; lane < reduction.laneCount; ++lane) {
            const double* first = lanes.data<double>() + lane * reduction.laneLength;
            products[lane] = std::accumulate(first, first + reduction.laneLength, 1.0, std::multiplies<>());
        }
        return products;
    });
}

std::vector<double> nonzeroCounts(const OpCall& op, const Reduction& reduction) {
    const Array flags = reduction.lanesOf(op.array("self"), DType::Bool);
    std::vector<double> counts(reduction.laneCount);
    for (std::int64_t lane = 0; lane < reduction.laneCount; ++lane) {
        const bool* first = flags.data<bool>() + lane * reduction.laneLength;
        counts[lane] = static_cast<double>(std::count(first, first + reduction.laneLength, true));
    }
    return counts;
}

void anyOrAll(OpCall& op) {
    const Reduction reduction(op);
    const double needed = op.schema().name == "all" ? static_cast<double>(reduction.laneLength) : 1;
    outputDoubles(op, reduction.sizes, op.tensor("self").dtype() == DType::UInt8 ? DType::UInt8 : DType::Bool, [&] {
        std::vector<double> counts = nonzeroCounts(op, reduction);
        for (double& count : counts) {
            count = count >= needed ? 1 : 0;
        }
        return counts;
    });
}

void countNonzero(OpCall& op) {
    const Reduction reduction(op);
    outputDoubles(op, reduction.sizes, DType::Int64, [&] { return nonzeroCounts(op, reduction); });
}

template <bool HasDims>
Tensor spreadGradient(Node n) {
    return expand(Reduction(n, HasDims).restored(n.grad()), n.sizes("self"));
}

template <bool HasDims>
Tensor meanGradient(Node n) {
    return aten("div.Scalar", spreadGradient<HasDims>(n), Reduction(n, HasDims).laneLength);
}

/// The product of all the other elements along a dimension, without dividing.
Tensor productOfOthers(const Tensor& input, std::int64_t dim) {
    const auto productBefore = [dim](const Tensor& factors) {
        const Tensor one = aten("ones_like", narrow(factors, dim, 0, 1));
        return aten("cumprod", aten("cat", Value::List{one, narrow(factors, dim, 0, factors.size(dim) - 1)}, dim), dim);
    };
    return productBefore(input) * aten("flip", productBefore(aten("flip", input, Shape{dim})), Shape{dim});
}

template <bool HasDims>
Tensor productGradient(Node n) {
    const Tensor input = to(n.saved("self"), n.grad().dtype());
    if (input.dim() == 0) {
        return n.grad();
    }
    const Reduction reduction(n, HasDims);
    const Tensor gradient = reduction.restored(n.grad());
    if (input.numel() == 0 || isFreeOfZeros(input)) {
        return gradient * (reduction.restored(n.saved("result")) / input);
    }
    if (HasDims) {
        return gradient * productOfOthers(input, reduction.dims.front());
    }
    return gradient * reshape(productOfOthers(reshape(input, {-1}), 0), input.sizes());
}

Tensor traceGradient(Node n) {
    const Shape& sizes = n.sizes("self");
    return aten("diagonal_backward", expand(n.grad(), {std::min(sizes[0], sizes[1])}), sizes, 0, 0, 1);
}

void trace(OpCall& op) {
    const Array self = op.array("self");
    if (self.dim() != 2) {
        refuse("trace needs a matrix, but the shape is {}", shapeText(self.sizes));
    }
    outputDoubles(op, {}, isDifferentiable(self.dtype) ? self.dtype : DType::Int64, [&] {
        const std::vector<double> terms = self.viewed(diagonalOf(self, 0, 0, 1)).toDoubles();
        return std::vector{std::accumulate(terms.begin(), terms.end(), 0.0)};
    });
}

void defineSums(Registry& registry) {
    registry.op("sum(Tensor self, *, ScalarType? dtype=None)")
        .forward(total)
        .node("SumBackward0", {"self"})
        .derivative(selfFormula(spreadGradient<false>))
        .tag(kReduction | kCheap)
        .spelled(kMethod)
        .sample(arguments("real(2,3)"));
    registry.op("sum.dim_IntList(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None)")
        .forward(total)
        .node("SumBackward1", {"self"})
        .derivative(selfFormula(spreadGradient<true>))
        .tag(kReduction | kCheap)
        .spelled(kMethod)
        .sample(arguments("real(2,3,2), [-1, 0]"))
        .sample(arguments("real(2,3), [0], True"))
        .sample(arguments("real(), [0]"))
        .sample(arguments("real(2,3), None"));
    registry.op("nansum(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None)")
        .forward(totalWithoutNan)
        .node("NansumBackward0", {"self"})
        .saves("self")
        .derivative(selfFormula(
            [](Node n) { return spreadGradient<true>(n) * aten("logical_not", aten("isnan", n.saved("self"))); }))
        .tag(kReduction)
        .sample(arguments("real(2,3), [1]"));
    registry.op("mean(Tensor self, *, ScalarType? dtype=None)")
        .forward(mean)
        .node("MeanBackward0", {"self"})
        .derivative(selfFormula(meanGradient<false>))
        .tag(kReduction | kCheap)
        .spelled(kMethod)
        .hazard(Hazard::MeanOfKept)
        .sample(arguments("real(2,3)"));
    registry.op("mean.dim(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None)")
        .forward(mean)
        .node("MeanBackward1", {"self"})
        .derivative(selfFormula(meanGradient<true>))
        .tag(kReduction | kCheap)
        .spelled(kMethod)
        .hazard(Hazard::MeanOfKept)
        .sample(arguments("real(2,3,2), [-1, 0]"))
        .sample(arguments("real(2,3), [1], True"));
    registry.op("nanmean(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None)")
        .composite([](const Arguments& op) {
            requireFloating(op, op.tensor("self").dtype());
            const Tensor present = aten("logical_not_", aten("isnan", aten("detach", op["self"])));
            const Tensor count = aten("sum.dim_IntList", present, op["dim"], op["keepdim"]);
            return call("nansum", op.values()) / count;
        })
        .sample(arguments("real(2,3), [1]"));
    registry.op("trace(Tensor self)")
        .forward(trace)
        .node("TraceBackward0", {"self"})
        .derivative(selfFormula(traceGradient))
        .tag(kReduction)
        .sample(arguments("real(2,3)"));
}

void defineProducts(Registry& registry) {
    registry.op("prod(Tensor self, *, ScalarType? dtype=None)")
        .forward(product)
        .node("ProdBackward0", {"self"})
        .saves("self")
        .savesOutput()
        .derivative(selfFormula(productGradient<false>))
        .tag(kReduction)
        .spelled(kMethod)
        .sample(arguments("real(2,3)"));
    registry.op("prod.dim_int(Tensor self, int dim, bool keepdim=False, *, ScalarType? dtype=None)")
        .forward(product)
        .node("ProdBackward1", {"self"})
        .saves("self")
        .savesOutput()
        .derivative(selfFormula(productGradient<true>))
        .tag(kReduction)
        .spelled(kMethod)
        .sample(arguments("real(2,3), 1"));
}

void defineCounts(Registry& registry) {
    for (const auto& [name, tags] :
         {std::pair<const char*, std::uint32_t>{"any", kReduction | kCheap}, {"all", kReduction}}) {
        registry.op(fmt::format("{}(Tensor self)", name)).forward(anyOrAll).tag(tags).sample(arguments("mask(2,3)"));
        registry.op(fmt::format("{}.dim(Tensor self, int dim, bool keepdim=False)", name))
            .forward(anyOrAll)
            .tag(tags)
            .sample(arguments("mask(4,2), 1"));
        registry.op(fmt::format("{}.dims(Tensor self, int[]? dim=None, bool keepdim=False)", name))
            .forward(anyOrAll)
            .tag(tags)
            .sample(arguments("mask(2,3,1), [0, 2], True"));
    }
    registry.op("count_nonzero(Tensor self, int? dim=None)")
        .forward(countNonzero)
        .tag(kReduction)
        .sample(arguments("index<2>(2,3)"));
    registry.op("count_nonzero.dim_IntList(Tensor self, int[] dim)")
        .forward(countNonzero)
        .tag(kReduction)
        .sample(arguments("index<2>(2,3), [1]"));
}

} // namespace

void defineSumOps(Registry& registry) {
    defineSums(registry);
    defineProducts(registry);
    defineCounts(registry);
}

} // namespace retrograde::ops
