// Comparisons, tests and logic: the pointwise ops through which no gradient flows.

#include "core/ops/families.h"
#include "core/ops/support/elementwise.h"

#include <cmath>

namespace retrograde::ops {
namespace {

template <class Predicate>
void compare(OpCall& op) {
    Elementwise(op, {"self", "other"}, Typing::Compare).numbers<2>(Predicate());
}

template <class Predicate>
void test(OpCall& op) {
    Elementwise(op, {"self"}, Typing::Compare).numbers<1>(Predicate());
}

template <class Function>
void bitwise(OpCall& op) {
    Elementwise(op, {"self", "other"}).integers<2>(Function());
}

constexpr auto kEither = [](auto a, auto b) { return (a != 0) != (b != 0); };
constexpr auto kIsNan = [](auto x) { return std::isnan(x); };
constexpr auto kIsInf = [](auto x) { return std::isinf(x); };
constexpr auto kIsFinite = [](auto x) { return std::isfinite(x); };
constexpr auto kIsPositiveInf = [](auto x) { return std::isinf(x) && x > 0; };
constexpr auto kIsNegativeInf = [](auto x) { return std::isinf(x) && x < 0; };
constexpr auto kSignBit = [](auto x) { return std::signbit(x); };
constexpr auto kShiftLeft = [](std::int64_t a, std::int64_t b) { return b < 0 || b > 63 ? 0 : a << b; };
constexpr auto kShiftRight = [](std::int64_t a, std::int64_t b) { return a >> (b < 0 || b > 63 ? 63 : b); };

Tensor zerosOfOther(Node n) {
    return zeros(n.sizes("other"), n.grad().dtype());
}

/// In place on a floating tensor, a comparison does make a node, which gives zeros.
void defineComparison(Registry& registry, const char* name, const char* node, Forward forward) {
    registry.op(fmt::format("{}.Tensor(Tensor self, Tensor other)", name))
        .forward(forward)
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("real(2,3), real(3)"))
        .sample(arguments("index<3>(2,3), index<3>(3)"));
    registry.op(fmt::format("{}.Scalar(Tensor self, Scalar other)", name))
        .forward(forward)
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("real(2,3), 1"));
    registry.op(fmt::format("{}_.Tensor(Tensor self, Tensor other)", name))
        .forward(forward)
        .writesSelf(fmt::format("{}.Tensor", name))
        .node(fmt::format("{}1", node), {"self", "other"})
        .derivative(formulas({{"self", zeroGradient}, {"other", zerosOfOther}}))
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("real(2,3), real(3)"));
    registry.op(fmt::format("{}_.Scalar(Tensor self, Scalar other)", name))
        .forward(forward)
        .writesSelf(fmt::format("{}.Scalar", name))
        .node(fmt::format("{}0", node), {"self"})
        .derivative(selfFormula(zeroGradient))
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("real(2,3), 1"));
}

void defineLogical(Registry& registry, const char* name, Forward forward) {
    registry.op(fmt::format("{}(Tensor self, Tensor other)", name))
        .forward(forward)
        .alsoInPlace(fmt::format("{}_", name))
        .tag(kPointwise)
        .sample(arguments("mask(2,3), mask(3)"));
}

void defineBitwise(Registry& registry, const char* name, const char* inPlace, Forward forward) {
    for (const char* kind : {"Tensor", "Scalar"}) {
        registry.op(fmt::format("{0}.{1}(Tensor self, {1} other)", name, kind))
            .forward(forward)
            .alsoInPlace(fmt::format("{}.{}", inPlace, kind))
            .tag(kPointwise)
            .sample(arguments(kind[0] == 'T' ? "index<9>(2,3), index<4>(3)" : "index<9>(2,3), 3"));
    }
}

void defineTest(Registry& registry, const char* name, Forward forward) {
    registry.op(fmt::format("{}(Tensor self)", name)).forward(forward).tag(kPointwise).sample(arguments("real(2,3)"));
}

void invert(OpCall& op) {
    Elementwise elements(op, {"self"});
    elements.integers<1>([bits = elements.dtype() == DType::Bool ? 1 : -1](std::int64_t x) { return x ^ bits; });
}

void isClose(OpCall& op) {
    const double relative = op["rtol"].real();
    const double absolute = op["atol"].real();
    const bool equalNan = op["equal_nan"].boolean();
    if (op.tensor("self").dtype() != op.tensor("other").dtype()) {
        refuse("isclose needs one dtype, but got {} and {}", dtypeName(op.tensor("self").dtype()),
               dtypeName(op.tensor("other").dtype()));
    }
    Elementwise(op, {"self", "other"}, Typing::Compare).numbers<2>([=](double a, double b) {
        const double error = std::abs(a - b);
        return a == b || (equalNan && std::isnan(a) && std::isnan(b)) ||
               (std::isfinite(error) && error <= absolute + relative * std::abs(b));
    });
}

} // namespace

void defineComparisonOps(Registry& registry) {
    defineComparison(registry, "eq", "EqBackward", compare<std::equal_to<>>);
    defineComparison(registry, "ne", "NeBackward", compare<std::not_equal_to<>>);
    defineComparison(registry, "lt", "LtBackward", compare<std::less<>>);
    defineComparison(registry, "le", "LeBackward", compare<std::less_equal<>>);
    defineComparison(registry, "gt", "GtBackward", compare<std::greater<>>);
    defineComparison(registry, "ge", "GeBackward", compare<std::greater_equal<>>);
    registry.op("isclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False)")
        .forward(isClose)
        .tag(kPointwise)
        .sample(arguments("real(2,3), real(3), 0.5, 0.5"));

    defineTest(registry, "isnan", test<decltype(kIsNan)>);
    defineTest(registry, "isinf", test<decltype(kIsInf)>);
    defineTest(registry, "isfinite", test<decltype(kIsFinite)>);
    defineTest(registry, "isposinf", test<decltype(kIsPositiveInf)>);
    defineTest(registry, "isneginf", test<decltype(kIsNegativeInf)>);
    defineTest(registry, "signbit", test<decltype(kSignBit)>);

    defineLogical(registry, "logical_and", compare<std::logical_and<>>);
    defineLogical(registry, "logical_or", compare<std::logical_or<>>);
    defineLogical(registry, "logical_xor", compare<decltype(kEither)>);
    registry.op("logical_not(Tensor self)")
        .forward(test<std::logical_not<>>)
        .alsoInPlace("logical_not_")
        .tag(kPointwise)
        .sample(arguments("mask(2,3)"));

    defineBitwise(registry, "bitwise_and", "bitwise_and_", bitwise<std::bit_and<>>);
    defineBitwise(registry, "bitwise_or", "bitwise_or_", bitwise<std::bit_or<>>);
    defineBitwise(registry, "bitwise_xor", "bitwise_xor_", bitwise<std::bit_xor<>>);
    defineBitwise(registry, "__lshift__", "__ilshift__", bitwise<decltype(kShiftLeft)>);
    defineBitwise(registry, "__rshift__", "__irshift__", bitwise<decltype(kShiftRight)>);
    registry.op("bitwise_not(Tensor self)")
        .forward(invert)
        .alsoInPlace("bitwise_not_")
        .tag(kPointwise)
        .sample(arguments("mask(2,3)"))
        .sample(arguments("index<9>(2,3)"));
}

} // namespace retrograde::ops
