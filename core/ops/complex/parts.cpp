// The ops that make complex tensors, take them apart and conjugate them.

#include "core/ops/complex/numbers.h"
#include "core/ops/families.h"
#include "core/ops/support/elementwise.h"

#include <algorithm>
#include <numbers>

namespace retrograde::ops {
namespace {

Tensor resolved(const Tensor& z) {
    return z.layout().isConjugate ? aten("clone", z) : z;
}

Tensor realPart(const Tensor& z) {
    if (!isComplex(z.dtype())) {
        return z;
    }
    return aten("select.int", aten("view_as_real", z.layout().isConjugate ? aten("_conj", z) : z), -1, 0);
}

Tensor imaginaryPart(const Tensor& z) {
    if (!isComplex(z.dtype())) {
        refuse("imag needs a complex tensor, but got {}", dtypeName(z.dtype()));
    }
    return aten("select.int", aten("view_as_real", resolved(z)), -1, 1);
}

Layout viewAsReal(const Arguments& op) {
    const Layout& self = op.tensor("self").layout();
    if (!isComplex(self.dtype) || self.isConjugate) {
        refuse("view_as_real needs a complex tensor that is no conjugate view; resolve_conj() makes one");
    }
    return self.asPairs();
}

Layout viewAsComplex(const Arguments& op) {
    Layout layout = op.tensor("self").layout();
    if (layout.dtype != DType::Float32 && layout.dtype != DType::Float64) {
        throw Unsupported(fmt::format("view_as_complex of {}", dtypeName(layout.dtype)));
    }
    bool isPairs = layout.dim() > 0 && layout.sizes.back() == 2 && layout.strides.back() == 1 && layout.offset % 2 == 0;
    for (std::int64_t d = 0; d + 1 < layout.dim(); ++d) {
        isPairs = isPairs && (layout.strides[d] % 2 == 0 || layout.sizes[d] == 1);
        layout.strides[d] /= 2;
    }
    if (!isPairs) {
        refuse("view_as_complex needs a last dimension of size 2 and stride 1, and other strides and an offset that "
               "are even");
    }
    layout.sizes.pop_back();
    layout.strides.pop_back();
    return {layout.sizes, layout.strides, layout.offset / 2, complexTypeOf(layout.dtype)};
}

void joinParts(OpCall& op, Complex (*join)(double, double)) {
    const Array a = op.at(0).tensor().array();
    const Array b = op.at(1).tensor().array();
    if (a.dtype != b.dtype || (a.dtype != DType::Float32 && a.dtype != DType::Float64)) {
        refuse("{} needs two tensors of float32 or two of float64, but got {} and {}", op.schema().name,
               dtypeName(a.dtype), dtypeName(b.dtype));
    }
    const std::array<const Layout*, 2> layouts{&a, &b};
    const Array result = op.output(pointwiseLayout(layouts, complexTypeOf(a.dtype)));
    if (op.hasValues()) {
        std::vector<Complex> values = complexValues(a, result.sizes);
        std::ranges::transform(values, complexValues(b, result.sizes), values.begin(),
                               [&](Complex x, Complex y) { return join(x.real(), y.real()); });
        storeComplex(result, values);
    }
}

Tensor timesI(const Tensor& z) {
    return aten("mul.Tensor", z, Value::Reals{0, 1});
}

Tensor angleGradient(Node n) {
    const Tensor self = n.saved("self");
    if (!isComplex(self.dtype())) {
        return zerosLike(self);
    }
    return zeroedWhere(eq(self, 0), timesI(n.grad() * self) / pow(aten("abs", self), 2));
}

void keepValues(OpCall& op) {
    copiedOutput(op, op.tensor("self").layout().denseLike(), op.array("self"));
}

Tensor conjugateGradient(Node n) {
    return isComplex(n.grad().dtype()) ? aten("_conj_physical", n.grad()) : n.grad();
}

template <Tensor (*Function)(const Tensor&)>
Tensor ofSelf(const Arguments& op) {
    return Function(op.tensor("self"));
}

} // namespace

void defineComplexOps(Registry& registry) {
    registry.op("view_as_real(Tensor self)")
        .view(viewAsReal)
        .node("ViewAsRealBackward0", {"self"})
        .derivative(
            selfFormula([](Node n) { return aten("view_as_complex", aten("clone", n.grad(), "contiguous_format")); }));
    registry.op("view_as_complex(Tensor self)")
        .view(viewAsComplex)
        .node("ViewAsComplexBackward0", {"self"})
        .derivative(selfFormula([](Node n) { return aten("view_as_real", resolved(n.grad())); }));
    registry.op("_conj(Tensor self)")
        .view([](const Arguments& op) {
            if (!isComplex(op.tensor("self").dtype())) {
                throw Unsupported("_conj of a real tensor");
            }
            return op.tensor("self").layout();
        })
        .node("ConjBackward0", {"self"})
        .derivative(selfFormula(conjugateGradient));
    registry.op("_conj_physical(Tensor self)")
        .forward(keepValues)
        .node("ConjPhysicalBackward0", {"self"})
        .derivative(selfFormula(conjugateGradient))
        .tag(kPointwise);
    registry.op("conj_physical_(Tensor self)")
        .forward(keepValues)
        .writesSelf("_conj_physical")
        .node("ConjPhysicalBackward1", {"self"})
        .derivative(selfFormula(conjugateGradient))
        .tag(kPointwise);
    registry.op("complex(Tensor real, Tensor imag)")
        .forward(
            [](OpCall& op) { joinParts(op, [](double real, double imaginary) { return Complex(real, imaginary); }); })
        .takesComplex()
        .node("ComplexBackward0", {"real", "imag"})
        .saves("imag", {"imag"})
        .saves("real", {"real"})
        .derivative(formulas({{"real", [](Node n) { return realPart(n.grad()); }},
                              {"imag", [](Node n) { return imaginaryPart(n.grad()); }}}))
        .tag(kPointwise)
        .spelled(kFunction);
    registry.op("polar(Tensor abs, Tensor angle)")
        .forward([](OpCall& op) {
            joinParts(
                op, [](double size, double angle) { return Complex(size * std::cos(angle), size * std::sin(angle)); });
        })
        .takesComplex()
        .node("PolarBackward0", {"abs", "angle"})
        .savesOutput()
        .derivative(
            formulas({{"abs", [](Node n) { return realPart(conjugateGradient(n) * aten("sgn", n.saved("result"))); }},
                      {"angle", [](Node n) { return realPart(conjugateGradient(n) * timesI(n.saved("result"))); }}}))
        .tag(kPointwise)
        .spelled(kFunction);
    registry.op("angle(Tensor self)")
        .forward([](OpCall& op) {
            Elementwise(op, {"self"}, Typing::Floating).floats<1>([](double x) {
                const double angle = x < 0 ? std::numbers::pi : 0;
                return std::isnan(x) ? x : angle;
            });
        })
        .node("AngleBackward0", {"self"})
        .saves("self")
        .derivative(selfFormula(angleGradient))
        .tag(kPointwise)
        .spelled(kMethod)
        .sample(arguments("real(2,3)"));

    registry.op("real(Tensor self)").composite(ofSelf<realPart>).sample(arguments("real(2)"));
    registry.op("imag(Tensor self)").composite(ofSelf<imaginaryPart>);
    registry.op("resolve_conj(Tensor self)").composite(ofSelf<resolved>).sample(arguments("real(2)"));
    for (const auto& [name, kernel] : {std::pair("conj", "_conj"), std::pair("conj_physical", "_conj_physical")}) {
        registry.op(fmt::format("{}(Tensor self)", name))
            .composite([kernel](const Arguments& op) {
                return isComplex(op.tensor("self").dtype()) ? aten(kernel, op.tensor("self")) : op.tensor("self");
            })
            .sample(arguments("real(2)"));
    }
}

} // namespace retrograde::ops
