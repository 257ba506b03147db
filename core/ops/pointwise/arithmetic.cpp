#include "core/ops/families.h"
#include "core/ops/support/elementwise.h"

#include <cmath>

namespace retrograde::ops {
namespace {

constexpr const char* kTensorSample = "real(2,3), real(3)";
constexpr const char* kScalarSample = "real(2,3), 1.5";

bool isBoolean(const Value& operand) {
    return operand.is<bool>() || (operand.isTensor() && operand.tensor().dtype() == DType::Bool);
}

/// first + sign * alpha * second
void addScaled(OpCall& op, std::string_view first, std::string_view second, int sign) {
    if (sign < 0 && (isBoolean(op[first]) || isBoolean(op[second]))) {
        refuse("bool tensors cannot be subtracted; use ~ to invert a mask");
    }
    Elementwise elements(op, {first, second});
    const Value& alpha = op["alpha"];
    if (!isDifferentiable(elements.dtype())) {
        if (alpha.is<double>()) {
            refuse("alpha must be an integer when the tensors are");
        }
        elements.integers<2>([factor = sign * alpha.integer()](auto a, auto b) { return a + factor * b; });
    } else if (alpha.real() == 1) {
        elements.vectorized(sign > 0 ? RG_ADD : RG_SUB);
    } else {
        elements.floats<2>([factor = sign * alpha.real()]<class T>(T a, T b) { return a + T(factor) * b; });
    }
}

void add(OpCall& op) {
    addScaled(op, "self", "other", 1);
}

void subtract(OpCall& op) {
    addScaled(op, "self", "other", -1);
}

void subtractFrom(OpCall& op) {
    addScaled(op, "other", "self", -1);
}

void multiply(OpCall& op) {
    Elementwise elements(op, {"self", "other"});
    if (isDifferentiable(elements.dtype())) {
        elements.vectorized(RG_MUL);
    } else {
        elements.integers<2>([](auto a, auto b) { return a * b; });
    }
}

void divide(OpCall& op) {
    Elementwise(op, {"self", "other"}, Typing::Floating).vectorized(RG_DIV);
}

/// The remainder with the sign of the dividend, or with `floors` of the divisor.
template <class T>
T remainderOf(T a, T b, bool floors) {
    T rest{};
    if constexpr (std::is_integral_v<T>) {
        rest = b == 0 || b == -1 ? 0 : a % b;
    } else {
        rest = std::fmod(a, b);
    }
    return floors && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T>
T quotientOf(T a, T b, bool floors) {
    if constexpr (std::is_integral_v<T>) {
        return b == 0 || b == -1 ? a * b : a / b - (remainderOf(a, b, floors) != a % b);
    } else if (!floors || b == 0) {
        return std::trunc(a / b);
    } else {
        const T rest = std::fmod(a, b);
        const T quotient = std::nearbyint((a - rest) / b - (rest != 0 && (rest < 0) != (b < 0)));
        return quotient == 0 ? std::copysign(T(0), a / b) : quotient;
    }
}

/// Checked up front, since a kernel may run on another thread and must not throw.
void refuseZeroDivisor(const OpCall& op, const Elementwise& elements) {
    if (!op.hasValues() || isDifferentiable(elements.dtype())) {
        return;
    }
    const Array divisors = op["other"].isTensor() ? op.array("other") : numberArray(op["other"]);
    for (const std::int64_t divisor : divisors.toIntegers()) {
        if (divisor == 0) {
            refuse("ZeroDivisionError: an integer tensor is divided by 0");
        }
    }
}

void divideRounding(OpCall& op, bool floors) {
    Elementwise elements(op, {"self", "other"});
    refuseZeroDivisor(op, elements);
    elements.numbers<2>([floors](auto a, auto b) { return quotientOf(a, b, floors); });
}

void divideWithMode(OpCall& op) {
    const Value& mode = op["rounding_mode"];
    if (mode.isNone()) {
        divide(op);
    } else if (mode.string() == "floor" || mode.string() == "trunc") {
        divideRounding(op, mode.string() == "floor");
    } else {
        refuse("rounding_mode must be None, 'trunc' or 'floor', but is '{}'", mode.string());
    }
}

void takeRemainder(OpCall& op) {
    Elementwise elements(op, {"self", "other"});
    refuseZeroDivisor(op, elements);
    const bool floors = op.schema().name.starts_with("remainder");
    elements.numbers<2>([floors](auto a, auto b) { return remainderOf(a, b, floors); });
}

std::int64_t integerPower(std::int64_t base, std::int64_t exponent) {
    if (exponent < 0) {
        return base == 1 || base == -1 ? integerPower(base, exponent & 1) : 0;
    }
    std::int64_t power = 1;
    for (; exponent != 0; exponent >>= 1, base *= base) {
        power *= (exponent & 1) != 0 ? base : 1;
    }
    return power;
}

void power(OpCall& op) {
    Elementwise elements(op, {"self", "exponent"});
    const double exponent = op["exponent"].isNumber() ? op["exponent"].real() : NAN;
    if (!isDifferentiable(elements.dtype())) {
        if (exponent < 0) {
            refuse("an integer tensor cannot be raised to a negative integer power");
        }
        elements.integers<2>([](auto a, auto b) { return integerPower(a, b); });
    } else if (exponent == 1 || exponent == 2 || exponent == 3) {
        elements.floats<2>([]<class T>(T a, T b) { return a * (b > 1 ? a : T(1)) * (b > 2 ? a : T(1)); });
    } else if (std::abs(exponent) == 0.5) {
        elements.vectorized(exponent > 0 ? RG_SQRT : RG_RSQRT);
    } else {
        elements.floats<2>([](auto a, auto b) { return std::pow(a, b); });
    }
}

Tensor timesAlpha(Node n) {
    return scaled(n.grad(), n["alpha"].real());
}

Tensor negatedTimesAlpha(Node n) {
    return scaled(-n.grad(), n["alpha"].real());
}

Tensor dividendGradient(Node n) {
    return n.grad() / n.saved("other");
}

Tensor divisorGradient(Node n) {
    return -n.grad() * ((n.saved("self") / n.saved("other")) / n.saved("other"));
}

Tensor scalarDividendGradient(Node n) {
    return aten("div.Scalar", n.grad(), n["other"]);
}

template <Formula Exact>
Tensor unlessRounded(Node n) {
    return n["rounding_mode"].isNone() ? Exact(n) : zeroGradient(n);
}

// The `Scalar` overloads are not spelled as methods: Python would turn the number into a tensor, and so reach another
// overload with another node.
void defineSums(Registry& registry) {
    registry.op("add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1)")
        .forward(add)
        .alsoInPlace("add_.Tensor")
        .node("AddBackward0", {"self", "other"})
        .derivative(formulas({{"self", sameGradient}, {"other", timesAlpha}}))
        .tag(kPointwise | kAdditive)
        .spelled(kMethod.withOperator("+"))
        .sample(arguments(kTensorSample))
        .sample(arguments("real(2,3), real(2,3), 3"))
        .sample(arguments("real(2,1), 2"));
    registry.op("add.Scalar(Tensor self, Scalar other, Scalar alpha=1)")
        .forward(add)
        .alsoInPlace("add_.Scalar")
        .node("AddBackward1", {"self"})
        .derivative(selfFormula(sameGradient))
        .tag(kPointwise | kAdditive)
        .sample(arguments(kScalarSample));
    registry.op("sub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1)")
        .forward(subtract)
        .alsoInPlace("sub_.Tensor")
        .node("SubBackward0", {"self", "other"})
        .derivative(formulas({{"self", sameGradient}, {"other", negatedTimesAlpha}}))
        .tag(kPointwise | kAdditive)
        .spelled(kMethod.withOperator("-"))
        .sample(arguments(kTensorSample))
        .sample(arguments("real(2,3), real(), 3"));
    registry.op("sub.Scalar(Tensor self, Scalar other, Scalar alpha=1)")
        .forward(subtract)
        .alsoInPlace("sub_.Scalar")
        .node("SubBackward1", {"self"})
        .derivative(selfFormula(sameGradient))
        .tag(kPointwise | kAdditive)
        .sample(arguments(kScalarSample));
    registry.op("rsub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1)")
        .forward(subtractFrom)
        .node("RsubBackward0", {"self", "other"})
        .derivative(formulas({{"self", negatedTimesAlpha}, {"other", sameGradient}}))
        .tag(kPointwise | kAdditive)
        .sample(arguments("real(2,3), real(3), 2"));
    registry.op("rsub.Scalar(Tensor self, Scalar other, Scalar alpha=1)")
        .forward(subtractFrom)
        .node("RsubBackward1", {"self"})
        .derivative(selfFormula(negatedTimesAlpha))
        .tag(kPointwise | kAdditive)
        .sample(arguments(kScalarSample));
}

void defineProducts(Registry& registry) {
    registry.op("mul.Tensor(Tensor self, Tensor other)")
        .forward(multiply)
        .alsoInPlace("mul_.Tensor")
        .node("MulBackward0", {"self", "other"})
        .saves("other", {"self"})
        .saves("self", {"other"})
        .derivative(formulas({{"self", [](Node n) { return n.grad() * n.saved("other"); }},
                              {"other", [](Node n) { return n.grad() * n.saved("self"); }}}))
        .tag(kPointwise | kScales)
        .spelled(kMethod.withOperator("*"))
        .sample(arguments(kTensorSample))
        .sample(arguments("real(2,4,3), real(4,1)"))
        .sample(arguments(kScalarSample));
    registry.op("mul.Scalar(Tensor self, Scalar other)")
        .forward(multiply)
        .alsoInPlace("mul_.Scalar")
        .node("MulBackward1", {"self"})
        .derivative(selfFormula([](Node n) { return aten("mul.Scalar", n.grad(), n["other"]); }))
        .tag(kPointwise | kScales)
        .sample(arguments(kScalarSample));
    registry.op("div.Tensor(Tensor self, Tensor other)")
        .forward(divide)
        .alsoInPlace("div_.Tensor")
        .node("DivBackward0", {"self", "other"})
        .saves("other")
        .saves("self", {"other"})
        .derivative(formulas({{"self", dividendGradient}, {"other", divisorGradient}}))
        .tag(kPointwise | kScales)
        .spelled(kMethod.withOperator("/"))
        .domain(aboveZero(1))
        .hazard(Hazard::Quotient)
        .sample(arguments("real(2,3), positive(3)"));
    registry.op("div.Scalar(Tensor self, Scalar other)")
        .forward(divide)
        .alsoInPlace("div_.Scalar")
        .node("DivBackward1", {"self"})
        .derivative(selfFormula(scalarDividendGradient))
        .tag(kPointwise | kScales)
        .domain(aboveZero(1))
        .hazard(Hazard::Quotient)
        .sample(arguments(kScalarSample));
    registry.op("div.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode)")
        .forward(divideWithMode)
        .alsoInPlace("div_.Tensor_mode")
        .node("DivBackward2", {"self", "other"})
        .saves("other")
        .saves("self", {"other"})
        .derivative(formulas({{"self", unlessRounded<dividendGradient>}, {"other", unlessRounded<divisorGradient>}}))
        .tag(kPointwise | kFlat)
        .spelled(kMethod)
        .domain(aboveZero(1))
        .hazard(Hazard::Quotient)
        .sample(arguments("real(2,3), positive(3), None"))
        .sample(arguments("real(2,3), positive(3), 'floor'"))
        .sample(arguments("real(2,3), positive(3), 'trunc'"));
    registry.op("div.Scalar_mode(Tensor self, Scalar other, *, str? rounding_mode)")
        .forward(divideWithMode)
        .alsoInPlace("div_.Scalar_mode")
        .node("DivBackward3", {"self"})
        .derivative(selfFormula(unlessRounded<scalarDividendGradient>))
        .tag(kPointwise | kFlat)
        .domain(aboveZero(1))
        .hazard(Hazard::Quotient)
        .sample(arguments("real(2,3), 2, 'floor'"));
}

template <bool Floors>
Tensor modulusGradient(Node n) {
    return -n.grad() * aten("div.Tensor_mode", n.saved("self"), n.saved("other"), Floors ? "floor" : "trunc");
}

void defineRemainder(Registry& registry, const char* name, const char* node, Formula otherFormula) {
    registry.op(fmt::format("{}.Scalar(Tensor self, Scalar other)", name))
        .forward(takeRemainder)
        .alsoInPlace(fmt::format("{}_.Scalar", name))
        .node(fmt::format("{}0", node), {"self"})
        .derivative(selfFormula(sameGradient))
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("real(2,3), -3"));
    registry.op(fmt::format("{}.Tensor(Tensor self, Tensor other)", name))
        .forward(takeRemainder)
        .alsoInPlace(fmt::format("{}_.Tensor", name))
        .node(fmt::format("{}1", node), {"self", "other"})
        .saves("other", {"other"})
        .saves("self", {"other"})
        .derivative(formulas({{"self", sameGradient}, {"other", otherFormula}}))
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("real(2,3), positive(3)"));
}

void defineRemainders(Registry& registry) {
    defineRemainder(registry, "remainder", "RemainderBackward", modulusGradient<true>);
    defineRemainder(registry, "fmod", "FmodBackward", modulusGradient<false>);
    registry.op("remainder.Scalar_Tensor(Scalar self, Tensor other)")
        .forward(takeRemainder)
        .node("NotImplemented", {"other"})
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("5, positive(2,3)"));
    registry.op("floor_divide(Tensor self, Tensor other)")
        .forward([](OpCall& op) { divideRounding(op, true); })
        .alsoInPlace("floor_divide_.Tensor")
        .node("NotImplemented", {"self", "other"})
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("index<9>(2,3), 2"));
}

Tensor baseGradient(Node n) {
    const double exponent = n["exponent"].real();
    if (exponent == 0) {
        return zerosLike(n.saved("self"));
    }
    return n.grad() * (exponent * pow(n.saved("self"), exponent - 1));
}

Tensor tensorBaseGradient(Node n) {
    const Tensor exponent = n.saved("exponent");
    const Tensor slope =
        n.grad() * (exponent * aten("pow.Tensor_Tensor", n.saved("self"), aten("sub.Scalar", exponent, 1)));
    return where(eq(exponent, 0.0), scalarTensor(0, n.grad().dtype()), slope);
}

Tensor exponentGradient(Node n) {
    const Tensor base = n.saved("self");
    const Tensor result = n.saved("result");
    const Tensor isFlat = aten("logical_and", eq(base, 0), ge(n.saved("exponent"), 0));
    const Tensor slope = result * aten("log", to(base, result.dtype()));
    return n.grad() * where(isFlat, scalarTensor(0, n.grad().dtype()), slope);
}

Tensor exponentOfNumberGradient(Node n) {
    const double base = n["self"].real();
    const Tensor slope = n.saved("result") * std::log(base);
    return n.grad() * (base == 0 ? where(ge(n.saved("exponent"), 0), zeros({}, n.grad().dtype()), slope) : slope);
}

void definePowers(Registry& registry) {
    registry.op("pow.Tensor_Scalar(Tensor self, Scalar exponent)")
        .forward(power)
        .alsoInPlace("pow_.Scalar")
        .node("PowBackward0", {"self"})
        .saves("self")
        .derivative(selfFormula(baseGradient))
        .tag(kPointwise | kMeasuresError)
        .spelled(kMethod)
        .domain(aboveZero(0))
        .sample(arguments("real(2,3), 2"))
        .sample(arguments("real(2,3), 3"))
        .sample(arguments("real(2,3), 0"))
        .sample(arguments("positive(2,3), 0.5"))
        .sample(arguments("positive(2,3), -1.3"));
    registry.op("pow.Tensor_Tensor(Tensor self, Tensor exponent)")
        .forward(power)
        .alsoInPlace("pow_.Tensor")
        .node("PowBackward1", {"self", "exponent"})
        .saves("exponent")
        .saves("self")
        .savesOutput()
        .derivative(formulas({{"self", tensorBaseGradient}, {"exponent", exponentGradient}}))
        .tag(kPointwise | kMeasuresError)
        .spelled(kMethod)
        .domain(aboveZero(0))
        .sample(arguments("positive(2,3), real(3)"));
    registry.op("pow.Scalar(Scalar self, Tensor exponent)")
        .forward(power)
        .node("PowBackward2", {"exponent"})
        .saves("exponent")
        .savesOutput()
        .derivative(formulas({{"exponent", exponentOfNumberGradient}}))
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("2.5, real(3)"));
}

} // namespace

void defineArithmeticOps(Registry& registry) {
    defineSums(registry);
    defineProducts(registry);
    defineRemainders(registry);
    definePowers(registry);
}

} // namespace retrograde::ops
