// Pointwise functions of two or three tensors, beyond plain arithmetic.

#include "core/ops/families.h"
#include "core/ops/support/elementwise.h"
#include "core/ops/support/setting.h"

#include <algorithm>
#include <cmath>

namespace retrograde::ops {
namespace {

void addProduct(OpCall& op) {
    Elementwise(op, {"self", "tensor1", "tensor2"}).numbers<3>([value = op["value"].real()]<class T>(T x, T a, T b) {
        return x + settingAs<T>(value) * a * b;
    });
}

void addQuotient(OpCall& op) {
    if (!isDifferentiable(op.tensor("tensor1").dtype()) && !isDifferentiable(op.tensor("tensor2").dtype())) {
        refuse("addcdiv does not divide integers");
    }
    Elementwise(op, {"self", "tensor1", "tensor2"}).floats<3>([value = op["value"].real()]<class T>(T x, T a, T b) {
        return x + T(value) * a / b;
    });
}

void interpolate(OpCall& op) {
    const DType dtype = op.tensor("self").dtype();
    requireFloating(op, dtype);
    if (op.tensor("end").dtype() != dtype) {
        refuse("lerp needs one dtype, but got {} and {}", dtypeName(dtype), dtypeName(op.tensor("end").dtype()));
    }
    // Measuring from the nearer end makes a weight of 1 give `end` exactly.
    Elementwise(op, {"self", "end", "weight"}).floats<3>([](auto start, auto end, auto weight) {
        return std::abs(weight) < 0.5F ? start + weight * (end - start) : end - (end - start) * (1 - weight);
    });
}

Tensor denominatorGradient(Node n) {
    const Tensor denominator = n.saved("tensor2");
    return -n.grad() * (n["value"].real() * n.saved("tensor1") / (denominator * denominator));
}

void defineTernary(Registry& registry) {
    registry.op("addcmul(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1)")
        .forward(addProduct)
        .alsoInPlace("addcmul_")
        .node("AddcmulBackward0", {"self", "tensor1", "tensor2"})
        .saves("tensor1", {"tensor2"})
        .saves("tensor2", {"tensor1"})
        .derivative(formulas({{"self", sameGradient},
                              {"tensor1", [](Node n) { return n.grad() * (n.saved("tensor2") * n["value"].real()); }},
                              {"tensor2", [](Node n) { return n.grad() * (n.saved("tensor1") * n["value"].real()); }}}))
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("real(2,3), real(3), real(2,1), 2"));
    registry.op("addcdiv(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1)")
        .forward(addQuotient)
        .alsoInPlace("addcdiv_")
        .node("AddcdivBackward0", {"self", "tensor1", "tensor2"})
        .saves("tensor1", {"tensor2"})
        .saves("tensor2")
        .derivative(formulas({{"self", sameGradient},
                              {"tensor1", [](Node n) { return n.grad() * (n["value"].real() / n.saved("tensor2")); }},
                              {"tensor2", denominatorGradient}}))
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("real(2,3), real(3), positive(2,3), -0.5"));
    registry.op("lerp.Scalar(Tensor self, Tensor end, Scalar weight)")
        .forward(interpolate)
        .alsoInPlace("lerp_.Scalar")
        .node("LerpBackward0", {"self", "end"})
        .derivative(formulas({{"self", [](Node n) { return n.grad() * (1 - n["weight"].real()); }},
                              {"end", [](Node n) { return n.grad() * n["weight"].real(); }}}))
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("real(2,3), real(3), 0.1"));
    registry.op("lerp.Tensor(Tensor self, Tensor end, Tensor weight)")
        .forward(interpolate)
        .alsoInPlace("lerp_.Tensor")
        .node("LerpBackward1", {"self", "end", "weight"})
        .saves("end", {"weight"})
        .saves("self", {"weight"})
        .saves("weight")
        .derivative(formulas({{"self", [](Node n) { return n.grad() * (1 - n.saved("weight")); }},
                              {"end", [](Node n) { return n.grad() * n.saved("weight"); }},
                              {"weight", [](Node n) { return n.grad() * (n.saved("end") - n.saved("self")); }}}))
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("real(2,3), real(3), unit(2,3)"));
}

using PairFunction = double (*)(double, double);

void mapPairs(OpCall& op, PairFunction function, Typing typing = Typing::Floating) {
    Elementwise(op, {"self", "other"}, typing).floats<2>(function);
}

double logAddExp(double a, double b) {
    return std::isinf(a) && a == b ? a : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

double timesLog(double x, double y) {
    return x == 0 && !std::isnan(y) ? 0 : x * std::log(y);
}

void angleDerivative(NodeCall& node) {
    const Tensor y = node.saved("self");
    const Tensor x = node.saved("other");
    const Tensor squared = y * y + x * x;
    const Tensor inverse = zeroedWhere(eq(squared, 0), aten("reciprocal", squared));
    if (node.needs("self")) {
        node.give("self", node.grad() * x * inverse);
    }
    if (node.needs("other")) {
        node.give("other", node.grad() * -y * inverse);
    }
}

Tensor softShare(Node n, const char* own, const char* rival) {
    return n.grad() / (1 + aten("exp", n.saved(rival) - n.saved(own)));
}

Tensor factorOfLogGradient(Node n) {
    const Tensor isFlat = aten("bitwise_and.Tensor", eq(n.saved("self"), 0.0), le(n.saved("other"), 0.0));
    return zeroedWhere(isFlat, aten("xlogy.Tensor", n.grad(), n.saved("other")));
}

Tensor magnitudeGradient(Node n) {
    return n.grad() * zeroInPlaceWhere(eq(n.saved("self"), 0), n.saved("result") / n.saved("self"));
}

void defineBinary(Registry& registry) {
    registry.op("atan2(Tensor self, Tensor other)")
        .forward([](OpCall& op) { mapPairs(op, std::atan2); })
        .alsoInPlace("atan2_")
        .node("Atan2Backward0", {"self", "other"})
        .saves("other")
        .saves("self")
        .derivative(angleDerivative)
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("real(2,3), positive(3)"));
    registry.op("hypot(Tensor self, Tensor other)")
        .forward([](OpCall& op) { mapPairs(op, std::hypot, Typing::Promote); })
        .alsoInPlace("hypot_")
        .node("HypotBackward0", {"self", "other"})
        .saves("other", {"other"})
        .saves("self", {"self"})
        .savesOutput()
        .derivative(formulas({{"self", [](Node n) { return n.grad() * n.saved("self") / n.saved("result"); }},
                              {"other", [](Node n) { return n.grad() * n.saved("other") / n.saved("result"); }}}))
        .tag(kPointwise)
        .sample(arguments("real(2,3), positive(3)"));
    registry.op("logaddexp(Tensor self, Tensor other)")
        .forward([](OpCall& op) { mapPairs(op, logAddExp, Typing::Promote); })
        .node("LogaddexpBackward0", {"self", "other"})
        .saves("other")
        .saves("self")
        .derivative(formulas({{"self", [](Node n) { return softShare(n, "self", "other"); }},
                              {"other", [](Node n) { return softShare(n, "other", "self"); }}}))
        .tag(kPointwise)
        .sample(arguments("real(2,3), real(3)"));
    registry.op("xlogy.Tensor(Tensor self, Tensor other)")
        .forward([](OpCall& op) { mapPairs(op, timesLog); })
        .alsoInPlace("xlogy_.Tensor")
        .node("XlogyBackward0", {"self", "other"})
        .saves("other")
        .saves("self")
        .derivative(formulas({{"self", factorOfLogGradient},
                              {"other", [](Node n) { return n.grad() * n.saved("self") / n.saved("other"); }}}))
        .tag(kPointwise)
        .sample(arguments("real(2,3), positive(3)"));
    registry.op("copysign.Scalar(Tensor self, Scalar other)")
        .forward([](OpCall& op) { mapPairs(op, std::copysign); })
        .alsoInPlace("copysign_.Scalar")
        .node("CopysignBackward1", {"self"})
        .saves("self")
        .savesOutput()
        .derivative(selfFormula(magnitudeGradient))
        .tag(kPointwise)
        .sample(arguments("real(2,3), -1"));
    registry.op("copysign.Tensor(Tensor self, Tensor other)")
        .forward([](OpCall& op) { mapPairs(op, std::copysign); })
        .alsoInPlace("copysign_.Tensor")
        .node("CopysignBackward0", {"self", "other"})
        .saves("self", {"self"})
        .savesOutput()
        .derivative(formulas(
            {{"self", magnitudeGradient}, {"other", [](Node n) { return zeros(n.sizes("other"), n.grad().dtype()); }}}))
        .tag(kPointwise)
        .sample(arguments("real(2,3), real(3)"));
}

void cross(OpCall& op) {
    const Array self = op.array("self");
    const Array other = op.array("other");
    const std::int64_t dim = wrapDim(op["dim"].integer(), self.dim());
    if (self.dim() != other.dim() || self.dim() == 0 || self.sizes[dim] != 3 || other.sizes[dim] != 3 ||
        self.dtype != other.dtype) {
        refuse("a cross product needs one dtype and 3 elements along dimension {}, but the shapes are {} and {}", dim,
               shapeText(self.sizes), shapeText(other.sizes));
    }
    const Array result = op.output(broadcastShapes(self.sizes, other.sizes), self.dtype);
    if (op.hasValues()) {
        const std::vector<double> a = self.viewed(self.expanded(result.sizes)).toDoubles();
        const std::vector<double> b = other.viewed(other.expanded(result.sizes)).toDoubles();
        std::vector<double> products(a.size());
        for (std::int64_t i = 0, step = result.strides[dim]; i < std::ssize(a); ++i) {
            const auto turned = [&](std::int64_t by) { return i + ((i / step + by) % 3 - i / step % 3) * step; };
            products[i] = a[turned(1)] * b[turned(2)] - a[turned(2)] * b[turned(1)];
        }
        copyInto(result, Array::fromDoubles(result.sizes, DType::Float64, products));
    }
}

/// With no `dim`, the first dimension of size 3.
Tensor crossAlongAnyDim(const Arguments& op) {
    const Shape& sizes = op.tensor("self").sizes();
    const std::int64_t first = std::find(sizes.begin(), sizes.end(), 3) - sizes.begin();
    if (op["dim"].isNone() && first == std::ssize(sizes)) {
        refuse("a cross product needs a dimension of size 3, but the shape is {}", shapeText(sizes));
    }
    return aten("linalg_cross", op["self"], op["other"], op["dim"].isNone() ? first : op["dim"].integer());
}

void defineCross(Registry& registry) {
    registry.op("linalg_cross(Tensor self, Tensor other, *, int dim=-1)")
        .forward(cross)
        .node("LinalgCrossBackward0", {"self", "other"})
        .saves("other", {"self"})
        .saves("self", {"other"})
        .derivative(
            formulas({{"self", [](Node n) { return aten("linalg_cross", n.saved("other"), n.grad(), n["dim"]); }},
                      {"other", [](Node n) { return aten("linalg_cross", n.grad(), n.saved("self"), n["dim"]); }}}))
        .sample(arguments("real(2,3), real(1,3)"));
    registry.op("cross(Tensor self, Tensor other, int? dim=None)")
        .composite(crossAlongAnyDim)
        .sample(arguments("real(3,2), real(3,2)"));
}

} // namespace

void defineCompoundOps(Registry& registry) {
    defineCross(registry);
    defineTernary(registry);
    defineBinary(registry);
}

} // namespace retrograde::ops
