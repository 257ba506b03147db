// The functions of torch.special, and other rare ones.

#include "core/ops/families.h"
#include "core/ops/support/elementwise.h"
#include "core/ops/support/reference.h"

#include <cmath>
#include <numbers>

namespace retrograde::ops {
namespace {

/// exp(-|x|) I(x), for the modified Bessel function of order 0 or 1.
double scaledBessel(int order, double x) {
    constexpr double kAsymptoticFrom = 25;
    constexpr int kTerms = 60;
    const double size = std::abs(x);
    const bool isSmall = size < kAsymptoticFrom;
    double term = isSmall ? std::pow(size / 2, order) * std::exp(-size) : 1 / std::sqrt(2 * std::numbers::pi * size);
    double total = term;
    for (int k = 1; k < (isSmall ? kTerms : kTerms / 3); ++k) {
        term *= isSmall ? size * size / (4.0 * k * (k + order))
                        : ((2.0 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * size);
        total += term;
    }
    return order == 1 ? std::copysign(total, x) : total;
}

double scaledErfc(double x) {
    constexpr double kAsymptoticFrom = 25;
    if (!(x >= kAsymptoticFrom)) {
        return std::exp(x * x) * std::erfc(x);
    }
    const double z = 1 / (2 * x * x);
    return std::numbers::inv_sqrtpi / x * (1 - z * (1 - 3 * z * (1 - 5 * z * (1 - 7 * z * (1 - 9 * z)))));
}

double logNormalCdf(double x) {
    const double t = x / std::numbers::sqrt2;
    return x < -1 ? std::log(scaledErfc(-t) / 2) - t * t : std::log1p(-std::erfc(t) / 2);
}

/// Newton's method on the logarithm, which keeps its precision in the tails.
double inverseNormalCdf(double p) {
    constexpr int kSteps = 12;
    const double tail = std::min(p, 1 - p);
    if (!(tail > 0)) {
        return tail == 0 ? std::copysign(INFINITY, p - 0.5) : NAN;
    }
    double x = -std::sqrt(-2 * std::log(2 * tail));
    for (int step = 0; step < kSteps; ++step) {
        x -=
            (logNormalCdf(x) - std::log(tail)) * scaledErfc(-x / std::numbers::sqrt2) * std::sqrt(std::numbers::pi / 2);
    }
    return p > 0.5 ? -x : x;
}

double entropyTerm(double x) {
    if (x < 0) {
        return -std::numeric_limits<double>::infinity();
    }
    return x == 0 ? 0 : -x * std::log(x);
}

Tensor selfOf(Node n) {
    return n.saved("self");
}

Tensor resultOf(Node n) {
    return n.saved("result");
}

/// The slope of I1 is 1/2 at 0, where its formula divides by 0.
Tensor besselOneGradient(Node n, bool isScaled) {
    const Tensor isZero = aten("logical_not", gt(aten("abs", selfOf(n)), 0));
    const Tensor x = aten("masked_fill.Scalar", selfOf(n), isZero, 1);
    const Tensor slope =
        isScaled ? aten("special_i0e", x) - resultOf(n) * (aten("sgn", x) + 1 / x) : aten("i0", x) - resultOf(n) / x;
    return n.grad() * aten("masked_fill.Scalar", slope, isZero, 0.5);
}

Tensor sincGradient(Node n) {
    const Tensor angle = selfOf(n) * std::numbers::pi;
    return zeroedWhere(eq(selfOf(n), 0),
                       n.grad() * (angle * aten("cos", angle) - aten("sin", angle)) / (angle * selfOf(n)));
}

struct SpecialFunction {
    const char* name;
    double (*function)(double);
    const char* node;
    bool savesSelf;
    bool savesResult;
    Formula formula;
    const char* sample = "real(2,3)";
};

constexpr double kRootOfTwoPi = std::numbers::sqrt2 / std::numbers::inv_sqrtpi;

constexpr SpecialFunction kSpecialFunctions[] = {
    {"i0", [](double x) { return scaledBessel(0, x) * std::exp(std::abs(x)); }, "I0Backward0", true, false,
     [](Node n) { return n.grad() * aten("special_i1", selfOf(n)); }},
    {"special_i0e", [](double x) { return scaledBessel(0, x); }, "SpecialI0EBackward0", true, true,
     [](Node n) { return n.grad() * (aten("special_i1e", selfOf(n)) - aten("sgn", selfOf(n)) * resultOf(n)); }},
    {"special_i1", [](double x) { return scaledBessel(1, x) * std::exp(std::abs(x)); }, "SpecialI1Backward0", true,
     true, [](Node n) { return besselOneGradient(n, false); }},
    {"special_i1e", [](double x) { return scaledBessel(1, x); }, "SpecialI1EBackward0", true, true,
     [](Node n) { return besselOneGradient(n, true); }},
    {"special_erfcx", scaledErfc, "SpecialErfcxBackward0", true, true,
     [](Node n) { return (2 * selfOf(n) * resultOf(n) - 2 * std::numbers::inv_sqrtpi) * n.grad(); }},
    {"special_log_ndtr", logNormalCdf, "SpecialLogNdtrBackward0", true, true,
     [](Node n) { return n.grad() / kRootOfTwoPi * aten("exp", -(resultOf(n) + pow(selfOf(n), 2) / 2)); }},
    {"special_ndtri", inverseNormalCdf, "SpecialNdtriBackward0", false, true,
     [](Node n) { return n.grad() * kRootOfTwoPi * aten("exp", pow(resultOf(n), 2) / 2); }, "unit(2,3)"},
    {"special_entr", entropyTerm, "SpecialEntrBackward0", true, false,
     [](Node n) { return n.grad() * -(1 + aten("log", selfOf(n))); }, "unit(2,3)"},
    {"sinc", [](double x) { return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x); },
     "SincBackward0", true, false, sincGradient},
};

Tensors multivariateLogGamma(const Arguments& op) {
    const std::int64_t order = op["p"].integer();
    if (order < 1) {
        refuse("mvlgamma needs an order of 1 or more, but got {}", order);
    }
    const Tensor self =
        isFloating(op.tensor("self").dtype()) ? op.tensor("self") : to(op.tensor("self"), DType::Float32);
    const Tensor shifted = unsqueeze(self, -1) - aten("arange", order, self.dtype()) / 2;
    return {sum(aten("lgamma", shifted), {-1}) +
            static_cast<double>(order) * static_cast<double>(order - 1) * std::log(std::numbers::pi) / 4};
}

void defineOfTwo(Registry& registry) {
    registry.op("special_xlog1py(Tensor self, Tensor other)")
        .forward([](OpCall& op) {
            Elementwise(op, {"self", "other"}, Typing::Floating).floats<2>([](double x, double y) {
                return x == 0 && !std::isnan(y) ? 0 : x * std::log1p(y);
            });
        })
        .node("SpecialXlog1PyBackward0", {"self", "other"})
        .saves("other")
        .saves("self")
        .derivative(formulas({{"self",
                               [](Node n) {
                                   const Tensor isFlat =
                                       aten("logical_and", eq(selfOf(n), 0), le(n.saved("other"), -1));
                                   return zeroedWhere(isFlat, aten("special_xlog1py", n.grad(), n.saved("other")));
                               }},
                              {"other", [](Node n) { return n.grad() * selfOf(n) / (n.saved("other") + 1); }}}))
        .tag(kPointwise)
        .sample(arguments("real(2,3), positive(3)"));
    registry.op("ldexp.Tensor(Tensor self, Tensor other)")
        .forward([](OpCall& op) {
            Elementwise(op, {"self", "other"}, Typing::Floating).floats<2>([](double x, double y) {
                return x * std::exp2(y);
            });
        })
        .node("LdexpBackward0", {"self", "other"})
        .saves("other", {"self"})
        .savesOutput()
        .derivative(formulas({{"self", [](Node n) { return aten("ldexp.Tensor", n.grad(), n.saved("other")); }},
                              {"other", [](Node n) { return n.grad() * resultOf(n) * std::numbers::ln2; }}}))
        .tag(kPointwise)
        .sample(arguments("real(2,3), real(3)"));
    defineByReference(registry,
                      {"logaddexp2(Tensor self, Tensor other)", "Logaddexp2Backward0", "self other", "other self",
                       [](const Arguments& op) {
                           using std::numbers::ln2;
                           return Tensors{aten("logaddexp", op.tensor("self") * ln2, op.tensor("other") * ln2) / ln2};
                       },
                       "real(2,3), real(3)", "", kPointwise});
}

} // namespace

void defineSpecialOps(Registry& registry) {
    for (const SpecialFunction& special : kSpecialFunctions) {
        const std::string_view name = special.name;
        OpBuilder op = registry.op(fmt::format("{}(Tensor self)", name));
        op.forward(
              [&special](OpCall& call) { Elementwise(call, {"self"}, Typing::Floating).floats<1>(special.function); })
            .node(special.node, {"self"})
            .derivative(selfFormula(special.formula))
            .tag(kPointwise)
            .sample(arguments(special.sample));
        if (special.savesSelf) {
            op.saves("self");
        }
        if (special.savesResult) {
            op.savesOutput();
        }
        if (!name.starts_with("special_")) {
            op.alsoInPlace(fmt::format("{}_", name));
        }
    }
    registry.op("polygamma_(Tensor self, int n)")
        .forward([](OpCall& op) {
            outputResults(op, [](const Arguments& own) { return atenAll("polygamma", own["n"], own["self"]); });
        })
        .writesSelf()
        .node("PolygammaBackward1", {"self"})
        .saves("self")
        .derivative(selfFormula([](Node n) { return n.grad() * aten("polygamma", n["n"].integer() + 1, selfOf(n)); }))
        .tag(kPointwise)
        .sample(arguments("positive(2,3), 1"));
    defineByReference(registry, {"mvlgamma(Tensor self, int p)", "MvlgammaBackward0", "self", "self",
                                 multivariateLogGamma, "large(2,3), 2", "mvlgamma_", kPointwise});
    defineOfTwo(registry);
}

} // namespace retrograde::ops
