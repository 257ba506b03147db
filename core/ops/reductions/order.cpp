// Ops that pick elements by rank: max, min, median, kthvalue, topk, sort, cummax and cummin.

#include "core/ops/families.h"
#include "core/ops/reductions/reduction.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace retrograde::ops {
namespace {

using Keys = std::span<const std::int64_t>;
using Positions = std::span<std::int64_t>;
/// Writes the positions, within one lane, of the elements that an op picks.
using Picker = std::function<void(Keys keys, Positions picked)>;

constexpr std::int64_t kNanFirst = INT64_MIN;
constexpr std::int64_t kNanLast = INT64_MAX;

struct Ranking {
    bool descending = false;
    /// The key of a NaN.
    std::int64_t nan = kNanLast;
};

/// Integers that rise in the order in which the elements rank, so that one kernel serves every type.
std::vector<std::int64_t> keysOf(const Array& lanes, Ranking ranking) {
    std::vector<std::int64_t> keys(lanes.numel());
    const std::int64_t flip = ranking.descending ? -1 : 0;
    withElement(lanes.dtype, [&]<class T>(T) {
        std::transform(lanes.data<T>(), lanes.data<T>() + keys.size(), keys.begin(), [=](T x) {
            if constexpr (std::is_floating_point_v<T>) {
                const auto magnitude = std::bit_cast<std::int64_t>(static_cast<double>(std::abs(x)));
                return std::isnan(x) ? ranking.nan : (x < 0 ? -magnitude : magnitude) ^ flip;
            } else {
                return static_cast<std::int64_t>(x) ^ flip;
            }
        });
    });
    return keys;
}

struct Picked {
    Array values;
    Array indices;
};

/// Picks `count` elements of each lane, and gives them lane by lane.
Picked pick(const Array& input, const Reduction& reduction, std::int64_t count, Ranking ranking, const Picker& picker) {
    const Array lanes = reduction.lanesOf(input, input.dtype);
    const std::vector<std::int64_t> keys = keysOf(lanes, ranking);
    const Shape sizes{reduction.laneCount * count};
    Picked picked{Array::empty(sizes, input.dtype), Array::empty(sizes, DType::Int64)};
    auto* positions = picked.indices.mutableData<std::int64_t>();
    for (std::int64_t lane = 0; lane < reduction.laneCount && count > 0; ++lane) {
        picker(Keys(keys).subspan(lane * reduction.laneLength, reduction.laneLength),
               Positions(positions + lane * count, count));
    }
    withElement(input.dtype, [&]<class T>(T) {
        for (std::int64_t i = 0; i < sizes[0]; ++i) {
            picked.values.mutableData<T>()[i] = lanes.data<T>()[i / count * reduction.laneLength + positions[i]];
        }
    });
    return picked;
}

enum Outputs : std::uint8_t { kValues = 1, kIndices = 2, kBoth = 3 };

void pickOne(OpCall& op, int outputs, Ranking ranking, const Picker& picker) {
    const Reduction reduction(op);
    reduction.requireElements(op);
    const Array self = op.array("self");
    const Picked picked = op.hasValues() ? pick(self, reduction, 1, ranking, picker) : Picked();
    if ((outputs & kValues) != 0) {
        op.setOutput(picked.values.viewed(Layout::contiguous(reduction.sizes, self.dtype)));
    }
    if ((outputs & kIndices) != 0) {
        op.setOutput(picked.indices.viewed(Layout::contiguous(reduction.sizes, DType::Int64)));
    }
}

/// Fills a result of the input's rank, and one of the same layout with the indices.
void pickMany(OpCall& op, Layout layout, Ranking ranking, const Picker& picker) {
    const Array self = op.array("self");
    const Reduction reduction(op);
    const Array values = op.output(layout);
    layout.dtype = DType::Int64;
    const Array indices = op.output(layout);
    if (op.hasValues() && values.numel() > 0) {
        const Picked picked = pick(self, reduction, values.numel() / reduction.laneCount, ranking, picker);
        reduction.storeLanes(values, picked.values);
        reduction.storeLanes(indices, picked.indices);
    }
}

void pickFirst(Keys keys, Positions picked) {
    picked[0] = std::min_element(keys.begin(), keys.end()) - keys.begin();
}

void pickSorted(Keys keys, Positions picked) {
    std::iota(picked.begin(), picked.end(), 0);
    std::stable_sort(picked.begin(), picked.end(),
                     [keys](std::int64_t a, std::int64_t b) { return keys[a] < keys[b]; });
}

void pickRunning(Keys keys, Positions picked) {
    std::int64_t best = 0;
    for (std::int64_t i = 0; i < std::ssize(keys); ++i) {
        picked[i] = best = keys[i] <= keys[best] ? i : best;
    }
}

std::int64_t positionOfRank(Keys keys, std::int64_t rank) {
    std::vector<std::int64_t> order(keys.size());
    pickSorted(keys, order);
    return order[rank];
}

template <bool Largest, int Wanted>
void extreme(OpCall& op) {
    pickOne(op, Wanted, {Largest, kNanFirst}, pickFirst);
}

template <bool Largest>
void runningExtreme(OpCall& op) {
    pickMany(op, Layout::contiguous(op.tensor("self").sizes(), op.tensor("self").dtype()), {Largest, kNanFirst},
             pickRunning);
}

template <int Wanted>
void median(OpCall& op) {
    const bool isReal = isFloating(op.tensor("self").dtype());
    if (Wanted == kValues && isReal && op.tensor("self").numel() == 0) {
        copiedOutput(op, Layout::contiguous({}, op.tensor("self").dtype()), numberArray(double{NAN}));
        return;
    }
    pickOne(op, Wanted, {false, kNanFirst}, [isReal](Keys keys, Positions picked) {
        pickFirst(keys, picked);
        if (!isReal || keys[picked[0]] != kNanFirst) {
            picked[0] = positionOfRank(keys, (std::ssize(keys) - 1) / 2);
        }
    });
}

std::int64_t countArgument(const OpCall& op, std::int64_t least) {
    const std::int64_t k = op["k"].integer();
    const std::int64_t available = Reduction(op).laneLength;
    if (k < least || k > available) {
        refuse("k is {}, but the dimension has {} elements", k, available);
    }
    return k;
}

void kthValue(OpCall& op) {
    const std::int64_t k = countArgument(op, 1);
    pickOne(op, kBoth, {}, [k](Keys keys, Positions picked) { picked[0] = positionOfRank(keys, k - 1); });
}

/// Selects and then sorts with the standard algorithms that PyTorch uses, so that ties fall alike.
void topK(OpCall& op) {
    const std::int64_t k = countArgument(op, 0);
    const bool largest = op["largest"].boolean();
    const bool sorted = op["sorted"].boolean();
    Shape sizes = op.tensor("self").sizes();
    if (!sizes.empty()) {
        sizes[wrapDim(op["dim"].integer(), std::ssize(sizes))] = k;
    }
    std::vector<std::int64_t> order;
    const Picker picker = [&](Keys keys, Positions picked) {
        const auto before = [keys](std::int64_t a, std::int64_t b) { return keys[a] < keys[b]; };
        order.resize(keys.size());
        std::iota(order.begin(), order.end(), 0);
        const auto end = order.begin() + std::ssize(picked);
        if (picked.size() * 64 <= keys.size()) {
            std::partial_sort(order.begin(), end, order.end(), before);
        } else {
            std::nth_element(order.begin(), end - 1, order.end(), before);
            std::sort(order.begin(), sorted ? end - 1 : order.begin(), before);
        }
        std::copy(order.begin(), end, picked.begin());
    };
    pickMany(op, Layout::contiguous(sizes, op.tensor("self").dtype()), {largest, largest ? kNanFirst : kNanLast},
             picker);
}

void sort(OpCall& op) {
    const bool descending = op["descending"].boolean();
    pickMany(op, op.tensor("self").layout().denseLike(), {descending, descending ? kNanFirst : kNanLast}, pickSorted);
}

Tensor scattered(Node n, const Tensor& gradient, const Tensor& indices) {
    return aten("scatter_.src", zeros(n.sizes("self"), gradient.dtype()), n["dim"], indices, gradient);
}

Tensor gradientOfOne(Node n) {
    const Reduction reduction(n, true);
    const Tensor gradient = reduction.restored(n.grad());
    return scattered(n, gradient, reduction.restored(n.saved("indices")));
}

Tensor gradientOfMany(Node n) {
    return scattered(n, n.grad(), n.saved("indices"));
}

Tensor gradientOfRunning(Node n) {
    return aten("scatter_add_", zeros(n.sizes("self"), n.grad().dtype()), n["dim"], n.saved("indices"), n.grad());
}

/// Elements that tie for the result share its gradient.
Tensor gradientOfWhole(Node n) {
    const Tensor self = n.saved("self");
    const Tensor result = n.saved("result");
    const Tensor ties =
        aten("logical_or_", eq(self, result), aten("logical_and_", aten("isnan", self), aten("isnan", result)));
    return aten("masked_fill_.Tensor", aten("new_zeros", n.grad(), self.sizes()), ties, n.grad() / aten("sum", ties));
}

Tensor sharedAmongTies(Node n, const Tensor& gradient, const Tensor& result) {
    const Reduction kept(n.layout("self"), n["dim"].shape(), true);
    const auto restored = [&](const Tensor& tensor) {
        return n["keepdim"].boolean() ? tensor : reshape(tensor, kept.sizes);
    };
    const Tensor ties = eq(restored(result), n.saved("self"));
    return (restored(gradient) / sum(ties, n["dim"].shape(), true)) * ties;
}

void bothExtremesDerivative(NodeCall& node) {
    const Tensor low = node.grad(0) ? sharedAmongTies(node, node.grad(0), node.saved("min")) : Tensor();
    const Tensor high = node.grad(1) ? sharedAmongTies(node, node.grad(1), node.saved("max")) : Tensor();
    node.give("self", low && high ? low + high : (low ? low : high));
}

void defineWithIndices(Registry& registry, const std::string& schema, Forward forward, const std::string& node,
                       Formula formula, const char* sample, std::uint32_t tags = 0) {
    OpBuilder op = registry.op(schema);
    op.forward(forward)
        .outputNames({"values", "indices"})
        .node(node, {"self"})
        .differentiableOutputs(1)
        .derivative(selfFormula(formula))
        .tag(formula == gradientOfOne ? kReduction | tags : tags)
        .spelled(kMethod)
        .sample(arguments(sample));
    if (formula == gradientOfRunning) {
        op.saves("self");
    }
    op.savesOutput("indices", 1);
}

void defineOfWhole(Registry& registry, const std::string& name, Forward forward, const std::string& node,
                   std::uint32_t tags = 0) {
    registry.op(name + "(Tensor self)")
        .forward(forward)
        .node(node, {"self"})
        .saves("self")
        .savesOutput()
        .derivative(selfFormula(gradientOfWhole))
        .tag(kReduction | tags)
        .spelled(kMethod)
        .sample(arguments("real(2,3)"));
}

template <bool Largest>
void defineExtremes(Registry& registry, const std::string& name, const std::string& capitalized) {
    // The partitioner finds `amax` and `argmax` cheap, but not `amin` and `argmin`.
    constexpr std::uint32_t kTags = Largest ? kReduction | kCheap : kReduction;
    defineOfWhole(registry, name, extreme<Largest, kValues>, capitalized + "Backward1", kCheap);
    defineWithIndices(registry, name + ".dim(Tensor self, int dim, bool keepdim=False)", extreme<Largest, kBoth>,
                      capitalized + "Backward0", gradientOfOne, "real(2,3), 0", kCheap);
    registry.op(name + ".other(Tensor self, Tensor other)")
        .composite([](const Arguments& op) { return call(Largest ? "maximum" : "minimum", op.values()); })
        .sample(arguments("real(2,3), real(3)"));
    registry.op(fmt::format("a{}(Tensor self, int[1] dim=[], bool keepdim=False)", name))
        .forward(extreme<Largest, kValues>)
        .node(fmt::format("A{}Backward0", name), {"self"})
        .saves("self")
        .savesOutput()
        .derivative(selfFormula([](Node n) { return sharedAmongTies(n, n.grad(), n.saved("result")); }))
        .tag(kTags)
        .spelled(kMethod)
        .sample(arguments("real(2,3)"))
        .sample(arguments("real(2,3,2), [0, 2]"));
    registry.op(fmt::format("arg{}(Tensor self, int? dim=None, bool keepdim=False)", name))
        .forward(extreme<Largest, kIndices>)
        .tag(kTags)
        .spelled(kMethod)
        .sample(arguments("real(2,3)"))
        .sample(arguments("real(2,3), 1, True"));
    defineWithIndices(registry, fmt::format("cum{}(Tensor self, int dim)", name), runningExtreme<Largest>,
                      fmt::format("Cum{}Backward0", name), gradientOfRunning, "real(2,4), 1");
}

} // namespace

void defineOrderOps(Registry& registry) {
    defineExtremes<true>(registry, "max", "Max");
    defineExtremes<false>(registry, "min", "Min");
    registry.op("aminmax(Tensor self, *, int? dim=None, bool keepdim=False)")
        .forward([](OpCall& op) {
            extreme<false, kValues>(op);
            extreme<true, kValues>(op);
        })
        .outputNames({"min", "max"})
        .node("AminmaxBackward0", {"self"})
        .saves("self")
        .savesOutput("max", 1)
        .savesOutput("min", 0)
        .derivative(bothExtremesDerivative)
        .tag(kReduction)
        .sample(arguments("real(2,3), 1"));
    defineOfWhole(registry, "median", median<kValues>, "MedianBackward0");
    defineWithIndices(registry, "median.dim(Tensor self, int dim, bool keepdim=False)", median<kBoth>,
                      "MedianBackward1", gradientOfOne, "real(2,4), 1");
    defineWithIndices(registry, "kthvalue(Tensor self, SymInt k, int dim=-1, bool keepdim=False)", kthValue,
                      "KthvalueBackward0", gradientOfOne, "real(2,4), 3");
    defineWithIndices(registry, "topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True)", topK,
                      "TopkBackward0", gradientOfMany, "real(5,2), 3, 0");
    defineWithIndices(registry, "sort(Tensor self, int dim=-1, bool descending=False)", sort, "SortBackward0",
                      gradientOfMany, "real(2,4)");
    defineWithIndices(registry, "sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False)", sort,
                      "SortBackward1", gradientOfMany, "real(3,2), True, 0, True");
    registry.op("argsort(Tensor self, int dim=-1, bool descending=False)")
        .composite([](const Arguments& op) { return callAll("sort", op.values())[1]; })
        .sample(arguments("real(2,4)"));
    registry.op("argsort.stable(Tensor self, *, bool stable, int dim=-1, bool descending=False)")
        .composite([](const Arguments& op) { return callAll("sort.stable", op.values())[1]; })
        .sample(arguments("real(2,4), True"));
}

} // namespace retrograde::ops
