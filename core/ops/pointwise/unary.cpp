#include "core/ops/families.h"
#include "core/ops/support/elementwise.h"
#include "core/ops/support/setting.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace retrograde::ops {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;

enum class Saves : std::uint8_t { Nothing, Self, Result };

struct Unary {
    const char* name;
    Forward forward;
    const char* node;
    Saves saves;
    Formula formula;
    const char* sample = "real(2,3)";
    std::optional<Domain> domain = std::nullopt;
    std::uint32_t tags = 0;
};

constexpr double kAlmostOne = 0.999999;
constexpr Domain kAboveMinusOne{0, -kAlmostOne, std::nullopt};
constexpr Domain kWithinOne{0, -kAlmostOne, kAlmostOne};
constexpr Domain kBelowOverflow{0, std::nullopt, 80};

template <RgUnary Function>
void vectorized(OpCall& op) {
    Elementwise(op, {"self"}, Typing::Floating).vectorized(Function);
}

using RealFunction = double (*)(double);

/// For the rarer functions, which share one loop and work in double precision.
void mapReals(OpCall& op, RealFunction function, Typing typing) {
    Elementwise elements(op, {"self"}, typing);
    if (isDifferentiable(elements.dtype())) {
        elements.floats<1>(function);
    } else {
        elements.integers<1>([](std::int64_t x) { return x; });
    }
}

template <RealFunction Function>
void real(OpCall& op) {
    mapReals(op, Function, Typing::Floating);
}

/// Leaves integers as they are.
template <RealFunction Function>
void rounding(OpCall& op) {
    mapReals(op, Function, Typing::Promote);
}

double degreesToRadians(double x) {
    return x * (pi / 180);
}

double radiansToDegrees(double x) {
    return x * (180 / pi);
}

double logGamma(double x) {
    int sign = 0;
    return lgamma_r(x, &sign);
}

double digamma(double x) {
    if (x <= 0 && x == std::floor(x)) {
        return x == 0 ? std::copysign(INFINITY, -x) : NAN;
    }
    if (x < 0) {
        return digamma(1 - x) - pi / std::tan(pi * (x - std::floor(x)));
    }
    double shift = 0;
    while (x < 16) {
        shift -= 1 / x++;
    }
    const double z = 1 / (x * x);
    return shift + std::log(x) - 0.5 / x - z * (1.0 / 12 - z * (1.0 / 120 - z * (1.0 / 252 - z * (1.0 / 240))));
}

/// Newton's method on erfc, which keeps its precision in the tails.
double inverseErf(double y) {
    const double tail = 1 - std::abs(y);
    if (!(tail > 0)) {
        return tail == 0 ? std::copysign(INFINITY, y) : NAN;
    }
    double x = std::sqrt(-std::log1p(-y * y)) * 0.9;
    for (int step = 0; step < 12; ++step) {
        const double error = tail > 0.5 ? std::abs(y) - std::erf(x) : std::erfc(x) * std::log(std::erfc(x) / tail);
        x += error * std::exp(x * x) / (2 * inv_sqrtpi);
    }
    return std::copysign(x, y);
}

void refuseBooleans(const OpCall& op) {
    if (op.tensor("self").dtype() == DType::Bool) {
        refuse("{} does not take a bool tensor", op.schema().name);
    }
}

void negate(OpCall& op) {
    refuseBooleans(op);
    Elementwise(op, {"self"}).numbers<1>([](auto x) { return -x; });
}

void absolute(OpCall& op) {
    refuseBooleans(op);
    Elementwise(op, {"self"}).numbers<1>([](auto x) { return std::abs(x); });
}

void sign(OpCall& op) {
    Elementwise(op, {"self"}).numbers<1>([](auto x) { return (x > 0) - (x < 0); });
}

void relu(OpCall& op) {
    refuseBooleans(op);
    Elementwise elements(op, {"self"});
    if (isFloating(elements.dtype())) {
        elements.vectorized(RG_RELU);
    } else {
        elements.integers<1>([](std::int64_t x) { return x < 0 ? 0 : x; });
    }
}

void reciprocal(OpCall& op) {
    Elementwise(op, {"self"}, Typing::Floating).floats<1>([](auto x) { return 1 / x; });
}

void fraction(OpCall& op) {
    Elementwise(op, {"self"}).floats<1>([](auto x) { return x - std::trunc(x); });
}

Tensor self(const NodeCall& node) {
    return node.saved("self");
}

Tensor result(const NodeCall& node) {
    return node.saved("result");
}

Tensor asinSlope(const NodeCall& node) {
    return aten("rsqrt", -self(node) * self(node) + 1);
}

Tensor gaussian(const NodeCall& node) {
    return aten("exp", -pow(self(node), 2));
}

const Unary kUnaryOps[] = {
    {"neg", negate, "NegBackward0", Saves::Nothing, [](Node n) { return -n.grad(); }, "real(2,3)", {}, kScales},
    {"abs",
     absolute,
     "AbsBackward0",
     Saves::Self,
     [](Node n) { return n.grad() * aten("sgn", self(n)); },
     "real(2,3)",
     {},
     kMeasuresError},
    {"sign", sign, "SignBackward0", Saves::Nothing, zeroGradient},
    {"ceil", rounding<std::ceil>, "CeilBackward0", Saves::Nothing, zeroGradient},
    {"floor", rounding<std::floor>, "FloorBackward0", Saves::Nothing, zeroGradient},
    {"round", rounding<std::nearbyint>, "RoundBackward0", Saves::Nothing, zeroGradient},
    {"trunc", rounding<std::trunc>, "TruncBackward0", Saves::Nothing, zeroGradient},
    {"frac", fraction, "FracBackward0", Saves::Nothing, sameGradient},
    {"reciprocal", reciprocal, "ReciprocalBackward0", Saves::Result,
     [](Node n) { return -n.grad() * (result(n) * result(n)); }, "positive(2,3)", aboveZero(0)},
    {"sqrt", vectorized<RG_SQRT>, "SqrtBackward0", Saves::Result, [](Node n) { return n.grad() / (2 * result(n)); },
     "positive(2,3)", aboveZero(0), kMeasuresError},
    {"rsqrt", vectorized<RG_RSQRT>, "RsqrtBackward0", Saves::Result,
     [](Node n) { return -0.5 * n.grad() * pow(result(n), 3); }, "positive(2,3)", aboveZero(0)},

    {"exp", vectorized<RG_EXP>, "ExpBackward0", Saves::Result, [](Node n) { return n.grad() * result(n); }, "real(2,3)",
     kBelowOverflow},
    {"exp2", real<std::exp2>, "Exp2Backward0", Saves::Result,
     [](Node n) { return n.grad() * result(n) * std::numbers::ln2; }},
    {"expm1", real<std::expm1>, "Expm1Backward0", Saves::Result, [](Node n) { return n.grad() * (result(n) + 1); }},
    {"log", vectorized<RG_LOG>, "LogBackward0", Saves::Self, [](Node n) { return n.grad() / self(n); }, "positive(2,3)",
     aboveZero(0)},
    {"log2", real<std::log2>, "Log2Backward0", Saves::Self,
     [](Node n) { return n.grad() / (self(n) * std::numbers::ln2); }, "positive(2,3)", aboveZero(0)},
    {"log10", real<std::log10>, "Log10Backward0", Saves::Self,
     [](Node n) { return n.grad() / (self(n) * std::numbers::ln10); }, "positive(2,3)", aboveZero(0)},
    {"log1p", real<std::log1p>, "Log1PBackward0", Saves::Self, [](Node n) { return n.grad() / (self(n) + 1); },
     "positive(2,3)", kAboveMinusOne},

    {"sin", vectorized<RG_SIN>, "SinBackward0", Saves::Self, [](Node n) { return n.grad() * aten("cos", self(n)); }},
    {"cos", vectorized<RG_COS>, "CosBackward0", Saves::Self, [](Node n) { return n.grad() * -aten("sin", self(n)); }},
    {"tan", real<std::tan>, "TanBackward0", Saves::Result, [](Node n) { return n.grad() * (1 + pow(result(n), 2)); },
     "unit(2,3)"},
    {"asin", real<std::asin>, "AsinBackward0", Saves::Self, [](Node n) { return n.grad() * asinSlope(n); }, "unit(2,3)",
     kWithinOne},
    {"acos", real<std::acos>, "AcosBackward0", Saves::Self, [](Node n) { return n.grad() * -asinSlope(n); },
     "unit(2,3)", kWithinOne},
    {"atan", real<std::atan>, "AtanBackward0", Saves::Self, [](Node n) { return n.grad() / (self(n) * self(n) + 1); }},
    {"sinh", real<std::sinh>, "SinhBackward0", Saves::Self, [](Node n) { return n.grad() * aten("cosh", self(n)); }},
    {"cosh", real<std::cosh>, "CoshBackward0", Saves::Self, [](Node n) { return n.grad() * aten("sinh", self(n)); }},
    {"asinh", real<std::asinh>, "AsinhBackward0", Saves::Self,
     [](Node n) { return n.grad() * aten("rsqrt", pow(self(n), 2) + 1); }},
    {"acosh", real<std::acosh>, "AcoshBackward0", Saves::Self,
     [](Node n) { return n.grad() * aten("rsqrt", self(n) * self(n) - 1); }, "large(2,3)"},
    {"atanh", real<std::atanh>, "AtanhBackward0", Saves::Self,
     [](Node n) { return n.grad() * 1 / (1 - pow(self(n), 2)); }, "unit(2,3)", kWithinOne},
    {"deg2rad", real<degreesToRadians>, "Deg2RadBackward0", Saves::Nothing,
     [](Node n) { return n.grad() * (pi / 180); }},
    {"rad2deg", real<radiansToDegrees>, "Rad2DegBackward0", Saves::Nothing,
     [](Node n) { return n.grad() * (180 / pi); }},

    {"erf", vectorized<RG_ERF>, "ErfBackward0", Saves::Self,
     [](Node n) { return 2 * inv_sqrtpi * gaussian(n) * n.grad(); }},
    {"erfc", real<std::erfc>, "ErfcBackward0", Saves::Self,
     [](Node n) { return -2 * inv_sqrtpi * gaussian(n) * n.grad(); }},
    {"erfinv", real<inverseErf>, "ErfinvBackward0", Saves::Self,
     [](Node n) { return 0.5 / inv_sqrtpi * aten("exp", pow(aten("erfinv", self(n)), 2)) * n.grad(); }, "unit(2,3)"},
    {"lgamma", real<logGamma>, "LgammaBackward0", Saves::Self,
     [](Node n) { return n.grad() * aten("digamma", self(n)); }, "positive(2,3)"},
    {"digamma", real<digamma>, "DigammaBackward0", Saves::Self,
     [](Node n) { return n.grad() * aten("polygamma", 1, self(n)); }, "positive(2,3)"},

    {"relu", relu, "ReluBackward0", Saves::Result,
     [](Node n) { return aten("threshold_backward", n.grad(), result(n), 0); }},
    {"sigmoid", vectorized<RG_SIGMOID>, "SigmoidBackward0", Saves::Result,
     [](Node n) { return aten("sigmoid_backward", n.grad(), result(n)); }},
    {"tanh", vectorized<RG_TANH>, "TanhBackward0", Saves::Result,
     [](Node n) { return aten("tanh_backward", n.grad(), result(n)); }},
};

void define(Registry& registry, const Unary& unary) {
    const std::uint32_t flat = unary.formula == zeroGradient ? kFlat : 0U;
    const OpFacts facts{.tags = kPointwise | flat | unary.tags, .spelling = kMethod, .domain = unary.domain};
    OpBuilder op = registry.op(fmt::format("{}(Tensor self)", unary.name));
    op.forward(unary.forward)
        .node(unary.node, {"self"})
        .derivative(selfFormula(unary.formula))
        .facts(facts)
        .sample(arguments(unary.sample));
    const std::string_view name = unary.name;
    if (name == "asinh" || name == "acosh" || name == "atanh") {
        // PyTorch has no derivative for these three in place.
        std::string node = unary.node;
        node.back() = '1';
        registry.op(fmt::format("{}_(Tensor self)", name))
            .forward(unary.forward)
            .writesSelf(name)
            .node(node, {"self"})
            .facts(facts)
            .sample(arguments(unary.sample));
    } else {
        op.alsoInPlace(fmt::format("{}_", name));
    }
    if (unary.saves == Saves::Self) {
        op.saves("self");
    } else if (unary.saves == Saves::Result) {
        op.savesOutput();
    }
}

/// The n-th derivative of digamma: the series of the Hurwitz zeta function, with an Euler-Maclaurin tail.
double polygamma(std::int64_t order, double x) {
    if (order == 0) {
        return digamma(x);
    }
    const auto s = static_cast<double>(order + 1);
    if (order == 1 && x < 0) {
        return std::pow(pi / std::sin(pi * x), 2) - polygamma(1, 1 - x);
    }
    if (x < -1e4 || std::isinf(x)) {
        return x > 0 ? 0 : NAN;
    }
    double zeta = 0;
    while (x < 32) {
        zeta += std::pow(x++, -s);
    }
    const double z = 1 / (x * x);
    const double tail = s / (12 * x) * (1 - (s + 1) * (s + 2) * z / 60 * (1 - (s + 3) * (s + 4) * z / 42));
    zeta += std::pow(x, -s) * (x / (s - 1) + 0.5 + tail);
    return (order % 2 == 1 ? 1 : -1) * std::tgamma(s) * zeta;
}

void logit(OpCall& op) {
    const double eps = op["eps"].isNone() ? -1 : op["eps"].real();
    Elementwise(op, {"self"}, Typing::Floating).floats<1>([eps]<class T>(T x) {
        x = eps < 0 ? x : std::min(std::max(x, T(eps)), 1 - T(eps));
        return std::log(x / (1 - x));
    });
}

Tensor logitGradient(const NodeCall& node) {
    const Tensor x = self(node);
    const bool clamps = !node["eps"].isNone();
    const double eps = clamps ? node["eps"].real() : 0;
    const Tensor inside = aten("logical_or", aten("logical_and", ge(x, eps), le(x, 1 - eps)), aten("isnan", x));
    const Tensor slope = node.grad() / (x * (1 - x));
    return where(inside, slope, clamps ? zerosLike(x) : aten("full_like", x, double{NAN}));
}

void replaceNonFinite(OpCall& op) {
    Elementwise elements(op, {"self"});
    double largest = std::numeric_limits<double>::max();
    if (elements.dtype() == DType::Half || elements.dtype() == DType::BFloat16) {
        largest = elements.dtype() == DType::Half ? halfToFloat(0x7BFF) : bfloat16ToFloat(0x7F7F);
    } else if (elements.dtype() == DType::Float32) {
        largest = std::numeric_limits<float>::max();
    }
    const auto given = [&](const char* name, double fallback) {
        return op[name].isNone() ? fallback : op[name].real();
    };
    const double nan = given("nan", 0);
    const double high = given("posinf", largest);
    const double low = given("neginf", -largest);
    elements.numbers<1>([=]<class T>(T x) {
        if (std::isinf(x)) {
            return T(x > 0 ? high : low);
        }
        return std::isnan(x) ? T(nan) : x;
    });
}

void defineWithParameters(Registry& registry) {
    registry.op("sgn(Tensor self)")
        .forward(sign)
        .alsoInPlace("sgn_")
        .node("SgnBackward0", {"self"})
        .saves("self")
        .savesOutput()
        .derivative(selfFormula(zeroGradient))
        .tag(kPointwise | kFlat)
        .sample(arguments("real(2,3)"));
    registry.op("round.decimals(Tensor self, *, int decimals)")
        .forward([](OpCall& op) {
            const double decimals = op["decimals"].real();
            Elementwise(op, {"self"}).floats<1>([decimals]<class T>(T x) {
                const T scale = std::pow(10.0, std::abs(decimals));
                return decimals < 0 ? std::nearbyint(x / scale) * scale : std::nearbyint(x * scale) / scale;
            });
        })
        .alsoInPlace("round_.decimals")
        .node("RoundBackward1", {"self"})
        .derivative(selfFormula(zeroGradient))
        .tag(kPointwise | kFlat)
        .spelled(kMethod)
        .sample(arguments("real(2,3), 1"));
    registry.op("polygamma(int n, Tensor self)")
        .forward([](OpCall& op) {
            const std::int64_t order = op["n"].integer();
            if (order < 0) {
                refuse("polygamma needs an order of 0 or more, but got {}", order);
            }
            Elementwise(op, {"self"}, Typing::Floating).floats<1>([order](double x) { return polygamma(order, x); });
        })
        .node("PolygammaBackward0", {"self"})
        .saves("self")
        .derivative(selfFormula([](Node n) { return n.grad() * aten("polygamma", n["n"].integer() + 1, self(n)); }))
        .tag(kPointwise)
        .sample(arguments("1, positive(2,3)"));
    registry.op("logit(Tensor self, float? eps=None)")
        .forward(logit)
        .alsoInPlace("logit_")
        .node("LogitBackward0", {"self"})
        .saves("self")
        .derivative(selfFormula(logitGradient))
        .tag(kPointwise)
        .sample(arguments("unit(2,3)"))
        .sample(arguments("unit(2,3), 0.3"));
    registry.op("nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None)")
        .forward(replaceNonFinite)
        .alsoInPlace("nan_to_num_")
        .node("NanToNumBackward0", {"self"})
        .saves("self")
        .derivative(selfFormula([](Node n) { return n.grad() * aten("isfinite", self(n)); }))
        .tag(kPointwise | kMasks)
        .sample(arguments("real(2,3)"));
    registry.op("square(Tensor self)")
        .composite([](const Arguments& op) { return aten("pow.Tensor_Scalar", op.at(0), 2); })
        .sample(arguments("real(2,3)"));
    registry.op("square_(Tensor self)").composite([](const Arguments& op) { return aten("pow_.Scalar", op.at(0), 2); });
}

void defineActivationGradients(Registry& registry) {
    registry.op("threshold_backward(Tensor grad_output, Tensor self, Scalar threshold)")
        .forward([](OpCall& op) {
            const double threshold = op["threshold"].real();
            Elementwise elements(op, {"grad_output", "self"}, Typing::Promote, Precedence::LastOperand);
            if (threshold == 0 && isFloating(elements.dtype())) {
                elements.vectorized(RG_PASS_IF_POSITIVE);
            } else {
                elements.numbers<2>(
                    [threshold]<class T>(T grad, T x) { return x <= settingAs<T>(threshold) ? 0 : grad; });
            }
        })
        .node("ThresholdBackwardBackward0", {"grad_output", "self"})
        .saves("self")
        .derivative(formulas(
            {{"grad_output", [](Node n) { return aten("threshold_backward", n.grad(), self(n), n["threshold"]); }},
             {"self", zeroGradient}}))
        .tag(kPointwise)
        .sample(arguments("real(2,3), real(2,3), 0"))
        .sample(arguments("real(2,3), real(2,3), 0.5"));
    registry.op("sigmoid_backward(Tensor grad_output, Tensor output)")
        .forward([](OpCall& op) {
            Elementwise(op, {"grad_output", "output"}).floats<2>([](auto grad, auto y) { return grad * (1 - y) * y; });
        })
        .node("SigmoidBackwardBackward0", {"grad_output", "output"})
        .saves("grad_output")
        .saves("output")
        .derivative(formulas(
            {{"grad_output", [](Node n) { return aten("sigmoid_backward", n.grad(), n.saved("output")); }},
             {"output", [](Node n) { return n.grad() * n.saved("grad_output") * (-2 * n.saved("output") + 1); }}}))
        .tag(kPointwise)
        .sample(arguments("real(2,3), unit(2,3)"));
    registry.op("tanh_backward(Tensor grad_output, Tensor output)")
        .forward([](OpCall& op) {
            Elementwise(op, {"grad_output", "output"}).floats<2>([](auto grad, auto y) { return grad * (1 - y * y); });
        })
        .node("TanhBackwardBackward0", {"grad_output", "output"})
        .saves("grad_output")
        .saves("output")
        .derivative(
            formulas({{"grad_output", [](Node n) { return aten("tanh_backward", n.grad(), n.saved("output")); }},
                      {"output", [](Node n) { return n.grad() * (-2 * n.saved("output") * n.saved("grad_output")); }}}))
        .tag(kPointwise)
        .sample(arguments("real(2,3), unit(2,3)"));
}

} // namespace

void defineUnaryOps(Registry& registry) {
    for (const Unary& unary : kUnaryOps) {
        define(registry, unary);
    }
    defineWithParameters(registry);
    defineActivationGradients(registry);
}

} // namespace retrograde::ops
