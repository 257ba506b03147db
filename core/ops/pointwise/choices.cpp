// The pointwise ops that pick one of their operands: where, masked_fill, clamp, maximum and minimum.

#include "core/ops/families.h"
#include "core/ops/support/elementwise.h"
#include "core/tensor/loop.h"

#include <cmath>

namespace retrograde::ops {
namespace {

// A NaN on either side is the result.
constexpr auto kLarger = [](auto a, auto b) { return a < b || std::isnan(b) ? b : a; };
constexpr auto kSmaller = [](auto a, auto b) { return a > b || std::isnan(b) ? b : a; };

void atLeast(OpCall& op, std::string_view bound) {
    Elementwise(op, {"self", bound}).numbers<2>(kLarger);
}

void atMost(OpCall& op, std::string_view bound) {
    Elementwise(op, {"self", bound}).numbers<2>(kSmaller);
}

void clamp(OpCall& op) {
    if (op["min"].isNone() && op["max"].isNone()) {
        refuse("clamp needs at least one of min and max");
    }
    if (op["max"].isNone()) {
        atLeast(op, "min");
    } else if (op["min"].isNone()) {
        atMost(op, "max");
    } else {
        Elementwise(op, {"self", "min", "max"}).numbers<3>([](auto x, auto low, auto high) {
            return kSmaller(kLarger(x, low), high);
        });
    }
}

Tensor gradientWithin(Node n, const Value& low, const Value& high) {
    const Tensor self = n.saved("self");
    if (low.isNone() || high.isNone()) {
        return keptWhere(low.isNone() ? le(self, high) : ge(self, low), n.grad());
    }
    const Tensor above = ge(self, low);
    return keptWhere(aten(low.isTensor() ? "logical_and" : "logical_and_", above, le(self, high)), n.grad());
}

Tensor lowerBoundGradient(Node n) {
    const Tensor below = lt(n.saved("self"), n.saved("min"));
    return keptWhere(n.has("max") ? aten("logical_and", below, lt(n.saved("min"), n.saved("max"))) : below, n.grad());
}

Tensor upperBoundGradient(Node n) {
    const Tensor above = gt(n.saved("self"), n.saved("max"));
    return keptWhere(n.has("min") ? aten("logical_or", above, lt(n.saved("max"), n.saved("min"))) : above, n.grad());
}

void defineClamps(Registry& registry) {
    registry.op("clamp(Tensor self, Scalar? min=None, Scalar? max=None)")
        .forward(clamp)
        .alsoInPlace("clamp_")
        .node("ClampBackward1", {"self"})
        .saves("self")
        .derivative(selfFormula([](Node n) { return gradientWithin(n, n["min"], n["max"]); }))
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("real(2,3), -1, 1"))
        .sample(arguments("real(2,3), None, 0.5"))
        .sample(arguments("real(2,3), 0"));
    registry.op("clamp.Tensor(Tensor self, Tensor? min=None, Tensor? max=None)")
        .forward(clamp)
        .alsoInPlace("clamp_.Tensor")
        .node("ClampBackward0", {"self", "min", "max"})
        .saves("max")
        .saves("min")
        .saves("self")
        .derivative(formulas({{"self", [](Node n) { return gradientWithin(n, n.saved("min"), n.saved("max")); }},
                              {"min", lowerBoundGradient},
                              {"max", upperBoundGradient}}))
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("real(2,3), real(3), real(2,3)"))
        .sample(arguments("real(2,3), None, real(3)"));
    registry.op("clamp_min(Tensor self, Scalar min)")
        .forward([](OpCall& op) { atLeast(op, "min"); })
        .alsoInPlace("clamp_min_")
        .node("ClampMinBackward0", {"self"})
        .saves("self")
        .derivative(selfFormula([](Node n) { return gradientWithin(n, n["min"], {}); }))
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("real(2,3), 0.5"));
    registry.op("clamp_max(Tensor self, Scalar max)")
        .forward([](OpCall& op) { atMost(op, "max"); })
        .alsoInPlace("clamp_max_")
        .node("ClampMaxBackward0", {"self"})
        .saves("self")
        .derivative(selfFormula([](Node n) { return gradientWithin(n, {}, n["max"]); }))
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("real(2,3), 0.5"));
    registry.op("clamp_min.Tensor(Tensor self, Tensor min)")
        .forward([](OpCall& op) { atLeast(op, "min"); })
        .alsoInPlace("clamp_min_.Tensor")
        .node("ClampMinBackward1", {"self", "min"})
        .saves("min")
        .saves("self")
        .derivative(
            formulas({{"self", [](Node n) { return gradientWithin(n, n.saved("min"), {}); }},
                      {"min", [](Node n) { return keptWhere(lt(n.saved("self"), n.saved("min")), n.grad()); }}}))
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("real(2,3), real(3)"));
    registry.op("clamp_max.Tensor(Tensor self, Tensor max)")
        .forward([](OpCall& op) { atMost(op, "max"); })
        .alsoInPlace("clamp_max_.Tensor")
        .node("ClampMaxBackward1", {"self", "max"})
        .saves("max")
        .saves("self")
        .derivative(
            formulas({{"self", [](Node n) { return gradientWithin(n, {}, n.saved("max")); }},
                      {"max", [](Node n) { return keptWhere(gt(n.saved("self"), n.saved("max")), n.grad()); }}}))
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("real(2,3), real(3)"));
}

using Comparison = Tensor (*)(const Tensor&, const Value&);

/// Nothing where `Loses(self, other)`, and half at a tie.
template <Comparison Loses>
Tensor shareOfExtreme(Node n) {
    const Tensor self = n.saved("self");
    const Tensor other = n.saved("other");
    const Tensor shared = where(eq(self, other), n.grad() / 2, n.grad());
    return zeroInPlaceWhere(Loses(self, other), shared);
}

/// For fmax and fmin, which pass over a NaN and give a tie to `self`.
template <Comparison SelfWins, bool ForSelf>
Tensor shareOfNumericExtreme(Node n) {
    const Tensor wins =
        aten("logical_or_", SelfWins(n.saved("self"), n.saved("other")), aten("isnan", n.saved("other")));
    return zeroedWhere(ForSelf ? aten("logical_not_", wins) : wins, n.grad());
}

void defineExtreme(Registry& registry, const char* name, const char* node, Forward forward, Formula self,
                   Formula other) {
    registry.op(fmt::format("{}(Tensor self, Tensor other)", name))
        .forward(forward)
        .node(node, {"self", "other"})
        .saves("other")
        .saves("self")
        .derivative(formulas({{"self", self}, {"other", other}}))
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("real(2,3), real(3)"));
}

void defineExtremes(Registry& registry) {
    defineExtreme(
        registry, "maximum", "MaximumBackward0", [](OpCall& op) { atLeast(op, "other"); }, shareOfExtreme<lt>,
        shareOfExtreme<gt>);
    defineExtreme(
        registry, "minimum", "MinimumBackward0", [](OpCall& op) { atMost(op, "other"); }, shareOfExtreme<gt>,
        shareOfExtreme<lt>);
    const Forward fmax = [](OpCall& op) {
        Elementwise(op, {"self", "other"}).numbers<2>([](auto a, auto b) { return a < b || std::isnan(a) ? b : a; });
    };
    const Forward fmin = [](OpCall& op) {
        Elementwise(op, {"self", "other"}).numbers<2>([](auto a, auto b) { return a > b || std::isnan(a) ? b : a; });
    };
    defineExtreme(registry, "fmax", "FmaxBackward0", fmax, shareOfNumericExtreme<ge, true>,
                  shareOfNumericExtreme<ge, false>);
    defineExtreme(registry, "fmin", "FminBackward0", fmin, shareOfNumericExtreme<le, true>,
                  shareOfNumericExtreme<le, false>);
}

void requireMask(const Arguments& op, const Tensor& mask) {
    if (mask.dtype() != DType::Bool) {
        refuse("{} needs a bool mask, but got {}", op.schema().name, dtypeName(mask.dtype()));
    }
}

void choose(OpCall& op) {
    if (op.tensor("condition").dtype() != DType::UInt8) {
        requireMask(op, op.tensor("condition"));
    }
    Elementwise(op, {"condition", "self", "other"}, Typing::Select).numbers<3>([](auto condition, auto a, auto b) {
        return condition != 0 ? a : b;
    });
}

Tensor chooseAmongNumbers(const Arguments& op) {
    const std::array operands{&op["self"], &op["other"]};
    const DType dtype = commonType(operands);
    const auto tensorOf = [dtype](const Value& value) {
        return value.isTensor() ? value.tensor() : scalarTensor(value, dtype);
    };
    return where(op.tensor("condition"), tensorOf(op["self"]), tensorOf(op["other"]));
}

void maskedFill(OpCall& op) {
    const Array self = op.array("self");
    const Array mask = op.array("mask");
    const Value& value = op["value"];
    requireMask(op, op.tensor("mask"));
    if (value.isTensor() && value.tensor().dim() != 0) {
        refuse("masked_fill needs a value with no dimensions, but its shape is {}", shapeText(value.tensor().sizes()));
    }
    if (value.isNumber()) {
        requireFits(value, self.dtype);
    }
    const Array result =
        copiedOutput(op, Layout::contiguous(broadcastShapes(self.sizes, mask.sizes), self.dtype), self);
    if (!op.hasValues()) {
        return;
    }
    const Array filler = (value.isTensor() ? value.tensor().array() : numberArray(value)).packed(self.dtype);
    const Layout spread = mask.expanded(result.sizes);
    withElement(self.dtype, [&]<class T>(T) {
        T* out = result.mutableData<T>();
        const bool* flags = mask.data<bool>();
        const T with = *filler.data<T>();
        forEachElement<1>(result.sizes, {&spread.strides}, [&](const auto& at) {
            *out = flags[at[0]] ? with : *out;
            ++out;
        });
    });
}

Tensor unmaskedGradient(Node n) {
    return zeroedWhere(n.saved("mask"), n.grad());
}

void defineMasks(Registry& registry) {
    registry.op("where.self(Tensor condition, Tensor self, Tensor other)")
        .forward(choose)
        .node("WhereBackward0", {"self", "other"})
        .saves("condition")
        .derivative(
            formulas({{"self", [](Node n) { return keptWhere(n.saved("condition"), n.grad()); }},
                      {"other", [](Node n) { return aten("where.ScalarSelf", n.saved("condition"), 0, n.grad()); }}}))
        .tag(kPointwise | kMasks)
        .spelled(kFunction)
        .sample(arguments("mask(2,3), real(2,3), real(3)"));
    registry.op("where.ScalarSelf(Tensor condition, Scalar self, Tensor other)")
        .composite(chooseAmongNumbers)
        .sample(arguments("mask(2,3), 1.5, real(3)"));
    registry.op("where.ScalarOther(Tensor condition, Tensor self, Scalar other)")
        .composite(chooseAmongNumbers)
        .sample(arguments("mask(2,3), real(3), 0"));
    registry.op("where.Scalar(Tensor condition, Scalar self, Scalar other)")
        .composite(chooseAmongNumbers)
        .sample(arguments("mask(2,3), 1, 0.5"));
    registry.op("masked_fill.Scalar(Tensor self, Tensor mask, Scalar value)")
        .forward(maskedFill)
        .alsoInPlace("masked_fill_.Scalar")
        .node("MaskedFillBackward0", {"self"})
        .saves("mask")
        .derivative(selfFormula(unmaskedGradient))
        .tag(kPointwise | kAllowsOverlap | kMasks)
        .spelled(kMethod)
        .sample(arguments("real(2,3), mask(3), -7"));
    registry.op("masked_fill.Tensor(Tensor self, Tensor mask, Tensor value)")
        .forward(maskedFill)
        .alsoInPlace("masked_fill_.Tensor")
        .node("MaskedFillBackward1", {"self", "value"})
        .saves("mask")
        .derivative(formulas({{"self", unmaskedGradient},
                              {"value", [](Node n) { return aten("sum", keptWhere(n.saved("mask"), n.grad())); }}}))
        .tag(kPointwise | kAllowsOverlap | kMasks)
        .spelled(kMethod)
        .sample(arguments("real(2,3), mask(2,3), real()"));
}

} // namespace

void defineChoiceOps(Registry& registry) {
    defineClamps(registry);
    defineExtremes(registry);
    defineMasks(registry);
}

} // namespace retrograde::ops
