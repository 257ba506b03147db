// Random ops. Each draws from the generator as PyTorch's CPU kernel does, so a seed gives the same numbers.

#include "core/autograd/generator.h"
#include "core/ops/creation/options.h"
#include "core/ops/families.h"
#include "core/ops/support/definition.h"
#include "core/ops/support/strides.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

namespace retrograde::ops {
namespace {

/// In [0, 1), with 53 random bits for float64 and 24 for the other types.
double uniform(Generator& generator, DType dtype = DType::Float64) {
    if (dtype == DType::Float64) {
        return static_cast<double>(generator.next64() & ((1ULL << 53) - 1)) * 0x1p-53;
    }
    return static_cast<double>(generator.next32() & ((1U << 24) - 1)) * 0x1p-24;
}

double standardNormal(Generator& generator) {
    if (const auto spare = std::exchange(generator.spareDoubleNormal, std::nullopt)) {
        return *spare;
    }
    const double angle = 2 * std::numbers::pi * uniform(generator);
    const double radius = std::sqrt(-2 * std::log1p(-uniform(generator)));
    generator.spareDoubleNormal = radius * std::sin(angle);
    return radius * std::cos(angle);
}

double exponential(Generator& generator) {
    return -std::log1p(-uniform(generator));
}

/// Declares a dense output and fills it in the order of its memory.
Array outputDrawn(OpCall& op, const Layout& layout, const std::function<double(std::int64_t)>& draw) {
    Array result = op.output(layout);
    if (op.hasValues()) {
        withElement(layout.dtype, [&]<class T>(T) {
            for (std::int64_t i = 0, count = layout.numel(); i < count; ++i) {
                result.mutableData<T>()[i] = static_cast<T>(draw(i));
            }
        });
    }
    return result;
}

Layout layoutOfSize(const OpCall& op, DType fallback = DType::Float32) {
    return Layout::contiguous(op["size"].shape(), dtypeOr(op, fallback));
}

Layout layoutLike(const OpCall& op) {
    return formatted(op.tensor("self").layout(), op["memory_format"], dtypeOr(op, op.tensor("self").dtype()));
}

Layout layoutOfSelf(const OpCall& op) {
    return op.tensor("self").layout().denseLike();
}

void drawUniform(OpCall& op, const Layout& layout, double from, double to) {
    requireFloating(op, layout.dtype);
    if (!(from <= to)) {
        refuse("cannot draw from the range {} to {}", from, to);
    }
    outputDrawn(op, layout, [&](std::int64_t) { return from + uniform(op.generator(), layout.dtype) * (to - from); });
}

constexpr std::int64_t kNormalBlock = 16;

/// The Box-Muller transform, which pairs each uniform number of a block's first half with one of its second.
template <class T>
void makeBlockNormal(T* block, T mean, T deviation) {
    for (std::int64_t i = 0; i < kNormalBlock / 2; ++i) {
        T& second = block[i + kNormalBlock / 2];
        const T radius = std::sqrt(-2 * std::log(1 - block[i]));
        const T angle = 2 * std::numbers::pi_v<T> * second;
        block[i] = radius * std::cos(angle) * deviation + mean;
        second = radius * std::sin(angle) * deviation + mean;
    }
}

Array drawNormal(OpCall& op, const Layout& layout, double mean, double deviation, bool isContiguous) {
    requireFloating(op, layout.dtype);
    if (!(deviation >= 0)) {
        refuse("a standard deviation cannot be {}", deviation);
    }
    const std::int64_t count = layout.numel();
    if (count < kNormalBlock || !isContiguous) {
        return outputDrawn(op, layout, [&](std::int64_t) { return standardNormal(op.generator()) * deviation + mean; });
    }
    const DType drawn = layout.dtype == DType::Float64 ? DType::Float64 : DType::Float32;
    const auto draw = [&](std::int64_t = 0) { return uniform(op.generator(), drawn); };
    Array result = outputDrawn(op, layout, draw);
    if (op.hasValues()) {
        withFloating(layout.dtype, [&]<class T>(T) {
            T* data = result.mutableData<T>();
            for (std::int64_t start = 0; start + kNormalBlock <= count; start += kNormalBlock) {
                makeBlockNormal<T>(data + start, mean, deviation);
            }
            if (count % kNormalBlock != 0) {
                std::generate_n(data + count - kNormalBlock, kNormalBlock, draw);
                makeBlockNormal<T>(data + count - kNormalBlock, mean, deviation);
            }
        });
    }
    return result;
}

void drawNormal(OpCall& op, const Layout& layout, double mean = 0, double deviation = 1) {
    drawNormal(op, layout, mean, deviation, layout.isContiguous());
}

/// `normal` with a tensor for its mean, its deviation or both.
void drawNormalAround(OpCall& op) {
    const auto arrayOf = [](const Value& value) {
        return value.isTensor() ? value.tensor().array() : numberArray(value);
    };
    const Array mean = arrayOf(op["mean"]);
    const Array deviation = arrayOf(op["std"]);
    const Shape sizes = broadcastShapes(mean.sizes, deviation.sizes);
    const Array result =
        drawNormal(op, Layout::contiguous(sizes, op["mean"].isTensor() ? mean.dtype : deviation.dtype), 0, 1, true);
    if (op.hasValues()) {
        std::vector<double> values = result.toDoubles();
        const std::vector<double> means = mean.viewed(mean.expanded(sizes)).toDoubles();
        const std::vector<double> deviations = deviation.viewed(deviation.expanded(sizes)).toDoubles();
        for (std::size_t i = 0; i < values.size(); ++i) {
            if (!(deviations[i] >= 0)) {
                refuse("a standard deviation cannot be {}", deviations[i]);
            }
            values[i] = values[i] * deviations[i] + means[i];
        }
        copyInto(result, Array::fromDoubles(sizes, DType::Float64, values));
    }
}

/// One of the `count` integers from `low` on, for each element.
void drawAmong(OpCall& op, Layout layout, std::int64_t low, std::uint64_t count, bool takes64Bits) {
    const Array result = op.output(layout);
    if (op.hasValues()) {
        layout.dtype = DType::Int64;
        const Array drawn = Array::empty(layout);
        std::generate_n(drawn.mutableData<std::int64_t>(), layout.numel(), [&] {
            const std::uint64_t bits = takes64Bits ? op.generator().next64() : op.generator().next32();
            return low + static_cast<std::int64_t>(bits % count);
        });
        copyInto(result, drawn);
    }
}

/// Draws from the numbers from 0 on that the type holds without a gap.
void drawWholeNumbers(OpCall& op, const Layout& layout) {
    constexpr std::uint64_t kOne = 1;
    // In the order of DType.
    constexpr std::array<std::uint64_t, 10> kCounts{2,          256,  128, kOne << 15,       kOne << 31,
                                                    kOne << 63, 2049, 257, (kOne << 24) + 1, (kOne << 53) + 1};
    if (isComplex(layout.dtype)) {
        refuse("random_ takes no complex tensor");
    }
    const std::uint64_t count = kCounts.at(static_cast<std::size_t>(layout.dtype));
    drawAmong(op, layout, 0, count, count > UINT32_MAX);
}

void drawIntegers(OpCall& op, const Layout& layout, std::int64_t low, std::int64_t high) {
    if (low >= high) {
        refuse("cannot draw an integer from {} up to {}", low, high);
    }
    const auto count = static_cast<std::uint64_t>(high - low);
    drawAmong(op, layout, low, count, count >= 1ULL << 28);
}

void drawPermutation(OpCall& op) {
    const std::int64_t count = op["n"].integer();
    const Array result = op.output({count}, dtypeOr(op, DType::Int64));
    if (op.hasValues()) {
        std::vector<std::int64_t> order(count);
        std::iota(order.begin(), order.end(), 0);
        for (std::int64_t i = 0; i + 1 < count; ++i) {
            std::swap(order[i], order[i + op.generator().next32() % (count - i)]);
        }
        copyInto(result, Array::fromIntegers({count}, DType::Int64, order));
    }
}

double requireProbability(double p) {
    if (!(p >= 0 && p <= 1)) {
        refuse("a probability cannot be {}", p);
    }
    return p;
}

void drawBernoulli(OpCall& op, const Layout& layout) {
    const double p = requireProbability(op["p"].real());
    outputDrawn(op, layout, [&](std::int64_t) { return uniform(op.generator()) < p; });
}

void drawBernoulli(OpCall& op, const Layout& layout, const Array& probabilities) {
    requireFloating(op, probabilities.dtype);
    if (!isExpandableTo(probabilities.sizes, layout.sizes)) {
        refuse("probabilities of shape {} do not broadcast to {}", shapeText(probabilities.sizes),
               shapeText(layout.sizes));
    }
    const Layout walked = permuted(probabilities.expanded(layout.sizes), outermostFirst(layout));
    const std::vector<double> chances =
        op.hasValues() ? probabilities.viewed(walked).toDoubles() : std::vector<double>();
    const DType drawn = probabilities.dtype == DType::Float64 ? DType::Float64 : DType::Float32;
    outputDrawn(op, layout,
                [&](std::int64_t i) { return uniform(op.generator(), drawn) < requireProbability(chances[i]); });
}

void drawWithReplacement(Generator& generator, std::span<double> weights, std::span<std::int64_t> picks) {
    std::partial_sum(weights.begin(), weights.end(), weights.begin());
    for (std::int64_t& pick : picks) {
        pick =
            std::lower_bound(weights.begin(), weights.end() - 1, uniform(generator) * weights.back()) - weights.begin();
    }
}

/// A race of exponential clocks, each as fast as its weight.
void drawWithoutReplacement(Generator& generator, std::span<double> weights, std::span<std::int64_t> picks) {
    for (double& weight : weights) {
        weight /= exponential(generator);
    }
    for (std::int64_t& pick : picks) {
        pick = std::max_element(weights.begin(), weights.end()) - weights.begin();
        weights[pick] = -1;
    }
}

void drawCategories(OpCall& op) {
    const Array self = op.array("self");
    const std::int64_t count = op["num_samples"].integer();
    const bool replaces = op["replacement"].boolean();
    requireFloating(op, self.dtype);
    if (self.dim() < 1 || self.dim() > 2 || count <= 0 || self.size(-1) < (replaces ? 1 : count)) {
        refuse("cannot draw {} samples from weights of shape {}", count, shapeText(self.sizes));
    }
    const Array result = op.output(self.dim() == 1 ? Shape{count} : Shape{self.sizes[0], count}, DType::Int64);
    if (!op.hasValues()) {
        return;
    }
    std::vector<double> all = self.toDoubles();
    for (std::int64_t row = 0; row < result.numel() / count; ++row) {
        const auto weights = std::span(all).subspan(row * self.size(-1), self.size(-1));
        const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
        if (!std::isfinite(total) || total <= 0 || *std::min_element(weights.begin(), weights.end()) < 0) {
            refuse("multinomial needs weights that are finite, not negative, and not all 0");
        }
        const auto draw = replaces && count > 1 ? drawWithReplacement : drawWithoutReplacement;
        draw(op.generator(), weights, std::span(result.mutableData<std::int64_t>() + row * count, count));
    }
}

void defineRandomFactory(Registry& registry, const std::string& schema, Forward forward, const char* sample) {
    registry.op(schema).forward(forward).tag(kRandom | kFactory).sample(arguments(sample));
}

void defineFactories(Registry& registry) {
    defineRandomFactory(
        registry, withOptions("rand(SymInt[] size, *, "), [](OpCall& op) { drawUniform(op, layoutOfSize(op), 0, 1); },
        "[2, 3]");
    defineRandomFactory(
        registry, withOptions("rand_like(Tensor self, *, ", kAndMemoryFormat),
        [](OpCall& op) { drawUniform(op, layoutLike(op), 0, 1); }, "real(2,3)");
    defineRandomFactory(
        registry, withOptions("randn(SymInt[] size, *, "), [](OpCall& op) { drawNormal(op, layoutOfSize(op)); },
        "[7, 5]");
    defineRandomFactory(
        registry, withOptions("randn_like(Tensor self, *, ", kAndMemoryFormat),
        [](OpCall& op) { drawNormal(op, layoutLike(op)); }, "real(3,3)");
    defineRandomFactory(
        registry,
        withOptions("normal.float_float(float mean, float std, SymInt[] size, *, Generator? generator=None, "),
        [](OpCall& op) { drawNormal(op, layoutOfSize(op), op["mean"].real(), op["std"].real()); }, "1.0, 2.0, [4, 4]");
    defineRandomFactory(
        registry, withOptions("randint(SymInt high, SymInt[] size, *, ", ")", "long"),
        [](OpCall& op) { drawIntegers(op, layoutOfSize(op, DType::Int64), 0, op["high"].integer()); },
        "1000000000, [5]");
    defineRandomFactory(
        registry, withOptions("randint.low(SymInt low, SymInt high, SymInt[] size, *, ", ")", "long"),
        [](OpCall& op) { drawIntegers(op, layoutOfSize(op, DType::Int64), op["low"].integer(), op["high"].integer()); },
        "-3, 9, [5]");
    defineRandomFactory(
        registry, withOptions("randint_like(Tensor self, SymInt high, *, ", kAndMemoryFormat),
        [](OpCall& op) { drawIntegers(op, layoutLike(op), 0, op["high"].integer()); }, "real(2,3), 9");
    defineRandomFactory(
        registry, withOptions("randint_like.low_dtype(Tensor self, SymInt low, SymInt high, *, ", kAndMemoryFormat),
        [](OpCall& op) { drawIntegers(op, layoutLike(op), op["low"].integer(), op["high"].integer()); },
        "real(2,3), 2, 9");
    defineRandomFactory(registry, withOptions("randperm(SymInt n, *, ", ")", "long"), drawPermutation, "7");
}

void defineFill(Registry& registry, std::string_view start, Forward forward, const char* node, const char* sample) {
    registry.op(fmt::format("{}, *, Generator? generator=None)", start))
        .forward(forward)
        .writesSelf()
        .node(node, {"self"})
        .derivative(selfFormula(zeroGradient))
        .tag(kRandom | kOverwritesSelf)
        .sample(arguments(sample));
}

void defineRandomFills(Registry& registry) {
    defineFill(
        registry, "uniform_(Tensor self, float from=0, float to=1",
        [](OpCall& op) { drawUniform(op, layoutOfSelf(op), op["from"].real(), op["to"].real()); }, "UniformBackward0",
        "real(2,3), -1.0, 3.0");
    defineFill(
        registry, "normal_(Tensor self, float mean=0, float std=1",
        [](OpCall& op) {
            drawNormal(op, layoutOfSelf(op), op["mean"].real(), op["std"].real(), op.tensor("self").isContiguous());
        },
        "NormalBackward0", "real(3,6), 1.0, 0.5");
    defineFill(
        registry, "exponential_(Tensor self, float lambd=1",
        [](OpCall& op) {
            requireFloating(op, op.tensor("self").dtype());
            outputDrawn(op, layoutOfSelf(op),
                        [&, rate = op["lambd"].real()](std::int64_t) { return exponential(op.generator()) / rate; });
        },
        "ExponentialBackward0", "real(2,3), 2.0");
    defineFill(
        registry, "bernoulli_.float(Tensor self, float p=0.5", [](OpCall& op) { drawBernoulli(op, layoutOfSelf(op)); },
        "BernoulliBackward2", "real(4,3), 0.3");
    defineFill(
        registry, "random_.from(Tensor self, int from, int? to",
        [](OpCall& op) { drawIntegers(op, layoutOfSelf(op), op["from"].integer(), op["to"].integer()); },
        "RandomBackward0", "real(2,3), 2, 9");
    defineFill(
        registry, "random_(Tensor self", [](OpCall& op) { drawWholeNumbers(op, layoutOfSelf(op)); }, "RandomBackward2",
        "real(2,3)");
    defineFill(
        registry, "random_.to(Tensor self, int to",
        [](OpCall& op) { drawIntegers(op, layoutOfSelf(op), 0, op["to"].integer()); }, "RandomBackward1",
        "real(2,3), 9");
    registry.op("bernoulli_.Tensor(Tensor self, Tensor p, *, Generator? generator=None)")
        .forward([](OpCall& op) { drawBernoulli(op, layoutOfSelf(op), op.array("p")); })
        .writesSelf()
        .node("BernoulliBackward1", {"self", "p"})
        .derivative(formulas({{"self", zeroGradient}, {"p", zeroGradient}}))
        .tag(kRandom | kOverwritesSelf)
        .sample(arguments("real(4,3), unit(3)"));
}

void defineSamplers(Registry& registry) {
    const auto contiguousSelf = [](const OpCall& op) {
        return Layout::contiguous(op.tensor("self").sizes(), op.tensor("self").dtype());
    };
    registry.op("bernoulli(Tensor self, *, Generator? generator=None)")
        .forward([=](OpCall& op) { drawBernoulli(op, contiguousSelf(op), op.array("self")); })
        .node("BernoulliBackward0", {"self"})
        .derivative(selfFormula(zeroGradient))
        .tag(kRandom)
        .sample(arguments("unit(4,3)"));
    registry.op("bernoulli.p(Tensor self, float p, *, Generator? generator=None)")
        .forward([=](OpCall& op) { drawBernoulli(op, contiguousSelf(op)); })
        .tag(kRandom | kFactory)
        .sample(arguments("mask(4,3), 0.3"));
    registry.op("normal.Tensor_float(Tensor mean, float std=1, *, Generator? generator=None)")
        .forward(drawNormalAround)
        .node("NormalBackward1", {"mean"})
        .derivative(formulas({{"mean", zeroGradient}}))
        .tag(kRandom)
        .sample(arguments("real(2,3), 2.0"));
    registry.op("normal.float_Tensor(float mean, Tensor std, *, Generator? generator=None)")
        .forward(drawNormalAround)
        .node("NormalBackward2", {"std"})
        .derivative(formulas({{"std", zeroGradient}}))
        .tag(kRandom)
        .sample(arguments("1.0, positive(2,3)"));
    registry.op("normal.Tensor_Tensor(Tensor mean, Tensor std, *, Generator? generator=None)")
        .forward(drawNormalAround)
        .node("NormalBackward3", {"mean", "std"})
        .derivative(formulas({{"mean", zeroGradient}, {"std", zeroGradient}}))
        .tag(kRandom)
        .sample(arguments("real(2,3), positive(2,3)"));
    registry.op("multinomial(Tensor self, SymInt num_samples, bool replacement=False, *, Generator? generator=None)")
        .forward(drawCategories)
        .tag(kRandom)
        .sample(arguments("positive(2,5), 3"))
        .sample(arguments("positive(2,5), 6, True"));
}

} // namespace

void defineRandomOps(Registry& registry) {
    defineFactories(registry);
    defineRandomFills(registry);
    defineSamplers(registry);
}

} // namespace retrograde::ops
