// What the real ops do with complex arguments. Their nodes and slots stay the same.

#include "core/autograd/program_writer.h"
#include "core/ops/complex/numbers.h"
#include "core/ops/families.h"
#include "core/ops/ops.h"
#include "core/ops/support/elementwise.h"
#include "core/ops/support/reference.h"

#include <algorithm>

namespace retrograde::ops {
namespace {

using ComplexFunction = Complex (*)(Complex a, Complex b, Complex alpha);

enum class Gives : std::uint8_t { Same, Real, Flag };

struct ComplexPointwise {
    std::vector<std::string_view> overloads;
    ComplexFunction function;
    /// Its derivative multiplies by a complex number.
    bool isHolomorphic = true;
    Gives gives = Gives::Same;
};

Array operandArray(const Value& operand) {
    if (isComplexNumber(operand)) {
        const Array number = Array::empty({}, DType::Complex128);
        std::ranges::copy(operand.reals(), number.mutableData<double>());
        return number;
    }
    return operand.isTensor() ? operand.tensor().array() : numberArray(operand);
}

/// A number widens no tensor, except from real to complex.
DType complexResultType(std::span<const Value> operands) {
    int highest = -1;
    DType dtype = DType::Complex64;
    for (const Value& operand : operands) {
        if (!operand.isTensor() || operand.tensor().isWrappedNumber() || !isDifferentiable(operand.tensor().dtype())) {
            continue;
        }
        const int rank = operand.tensor().dim() > 0 ? 1 : 0;
        const DType own = complexTypeOf(operand.tensor().dtype());
        if (rank >= highest) {
            dtype = rank > highest ? own : std::max(dtype, own);
            highest = rank;
        }
    }
    return dtype;
}

void mapComplex(OpCall& op, const ComplexPointwise& kind) {
    const std::span<const Value> operands(op.values().data(), std::min<std::size_t>(op.values().size(), 2));
    const Array a = operandArray(operands.front());
    const Array b = operandArray(operands.back());
    DType dtype = complexResultType(operands);
    if (kind.gives != Gives::Same) {
        dtype = kind.gives == Gives::Real ? realTypeOf(dtype) : DType::Bool;
    }
    const std::array<const Layout*, 2> layouts{&a, &b};
    const Array result = op.output(pointwiseLayout(layouts, dtype));
    if (!op.hasValues()) {
        return;
    }
    const Complex alpha = op.values().size() > 2 ? complexValues(operandArray(op.at(2)), {})[0] : 1;
    std::vector<Complex> values = complexValues(a, result.sizes);
    std::ranges::transform(values, complexValues(b, result.sizes), values.begin(),
                           [&](Complex x, Complex y) { return kind.function(x, y, alpha); });
    storeComplex(result, values);
}

Complex complexPower(Complex base, Complex exponent, Complex /*alpha*/) {
    if (exponent == 0.0 || exponent == 1.0) {
        return exponent == 0.0 ? 1 : base;
    }
    return exponent == 2.0 ? base * base : std::pow(base, exponent);
}

const std::vector<ComplexPointwise>& complexPointwiseOps() {
    using Z = Complex;
    static const std::vector<ComplexPointwise> table{
        {{"add.Tensor", "add.Scalar", "add_.Tensor", "add_.Scalar"},
         [](Z a, Z b, Z alpha) { return alpha == 1.0 ? a + b : a + alpha * b; },
         false},
        {{"sub.Tensor", "sub.Scalar", "sub_.Tensor", "sub_.Scalar"},
         [](Z a, Z b, Z alpha) { return alpha == 1.0 ? a - b : a - alpha * b; },
         false},
        {{"rsub.Tensor", "rsub.Scalar"}, [](Z a, Z b, Z alpha) { return b - alpha * a; }, false},
        {{"neg", "neg_"}, [](Z a, Z, Z) { return -a; }, false},
        {{"mul.Tensor", "mul.Scalar", "mul_.Tensor", "mul_.Scalar"}, [](Z a, Z b, Z) { return a * b; }},
        {{"div.Tensor", "div.Scalar", "div_.Tensor", "div_.Scalar"}, [](Z a, Z b, Z) { return a / b; }},
        {{"pow.Tensor_Scalar"}, complexPower},
        {{"reciprocal"}, [](Z a, Z, Z) { return 1.0 / a; }},
        {{"exp", "exp_"}, [](Z a, Z, Z) { return std::exp(a); }},
        {{"log"}, [](Z a, Z, Z) { return std::log(a); }},
        {{"sqrt"}, [](Z a, Z, Z) { return std::sqrt(a); }},
        {{"sin"}, [](Z a, Z, Z) { return std::sin(a); }},
        {{"cos"}, [](Z a, Z, Z) { return std::cos(a); }},
        // These four conjugate for themselves, as PyTorch's do.
        {{"tanh"}, [](Z a, Z, Z) { return std::tanh(a); }, false},
        {{"tanh_backward"}, [](Z grad, Z y, Z) { return grad * std::conj(1.0 - y * y); }, false},
        {{"sigmoid"}, [](Z a, Z, Z) { return 1.0 / (1.0 + std::exp(-a)); }, false},
        {{"sigmoid_backward"}, [](Z grad, Z y, Z) { return grad * std::conj((1.0 - y) * y); }, false},
        {{"sgn"}, [](Z a, Z, Z) { return a == 0.0 ? a : a / std::abs(a); }, false},
        {{"_conj_physical", "conj_physical_"}, [](Z a, Z, Z) { return std::conj(a); }, false},
        {{"abs"}, [](Z a, Z, Z) { return Z(std::abs(a)); }, false, Gives::Real},
        {{"angle"}, [](Z a, Z, Z) { return Z(std::arg(a)); }, false, Gives::Real},
        {{"eq.Tensor", "eq.Scalar"}, [](Z a, Z b, Z) { return Z(a == b ? 1 : 0); }, false, Gives::Flag},
        {{"ne.Tensor", "ne.Scalar"}, [](Z a, Z b, Z) { return Z(a != b ? 1 : 0); }, false, Gives::Flag},
        {{"isnan"},
         [](Z a, Z, Z) { return Z(std::isnan(a.real()) || std::isnan(a.imag()) ? 1 : 0); },
         false,
         Gives::Flag},
    };
    return table;
}

/// The real (0) or the imaginary part (1) of a tensor, as a new one. Indices and masks stay as they are.
Tensor partOf(const Tensor& tensor, int part) {
    if (!isDifferentiable(tensor.dtype())) {
        return tensor;
    }
    if (!isComplex(tensor.dtype())) {
        return part == 0 ? aten("clone", tensor) : zerosLike(tensor);
    }
    const Tensor pairs = aten("view_as_real", tensor.layout().isConjugate ? aten("clone", tensor) : tensor);
    return aten("clone", aten("select.int", pairs, -1, part));
}

/// For an op that is linear in all its floating tensors and its fill value together.
Tensors byParts(const Arguments& op) {
    std::array<Tensors, 2> parts;
    for (const int part : {0, 1}) {
        Values values;
        for (const Parameter& parameter : op.schema().parameters) {
            const Value& given = op[parameter.name];
            if (given.is<DType>()) {
                values.emplace_back(realTypeOf(given.dtype()));
            } else if (parameter.type == ParameterType::Scalar &&
                       (parameter.name.ends_with("value") || parameter.name == "s")) {
                const Complex number = complexValues(operandArray(given), {})[0];
                values.emplace_back(part == 0 ? number.real() : number.imag());
            } else {
                values.push_back(given.map<Tensor>([&](const Tensor& tensor) { return partOf(tensor, part); }));
            }
        }
        parts[part] = callAll(op.schema().overload.str(), std::move(values));
    }
    Tensors results;
    for (std::size_t i = 0; i < parts[0].size(); ++i) {
        results.push_back(aten("complex", parts[0][i], parts[1][i]));
    }
    return results;
}

Tensor productByParts(std::string_view overload, const Tensor& a, const Tensor& b) {
    if (a.dtype() != b.dtype()) {
        refuse("{} needs operands of one type, but got {} and {}", overload, dtypeName(a.dtype()),
               dtypeName(b.dtype()));
    }
    const auto times = [&](int left, int right) { return aten(overload, partOf(a, left), partOf(b, right)); };
    return aten("complex", times(0, 0) - times(1, 1), times(0, 1) + times(1, 0));
}

/// Each part has half of the variance.
void drawComplex(OpCall& op) {
    const bool isLike = op.at(0).isTensor();
    const DType dtype = dtypeOr(op, isLike ? op.tensor("self").dtype() : DType::Complex64);
    const Shape sizes = isLike ? op.tensor("self").sizes() : op["size"].shape();
    const Schema& schema = builtinOps().find("randn")->schema;
    Values values(schema.parameters.size());
    values[0] = Layout::contiguous(sizes, dtype).asPairs().sizes;
    values[schema.indexOf("dtype")] = DType::Float64;
    OpCall real(schema, values, op.hasValues(), op.generator());
    builtinOps().find("randn")->forward(real);
    const Array result = op.output(sizes, dtype);
    if (const std::optional<Array>& drawn = real.outputs[0]; drawn && op.hasValues()) {
        std::vector<double> parts = drawn->toDoubles();
        std::ranges::transform(parts, parts.begin(), [](double part) { return part * std::sqrt(0.5); });
        copyInto(result.viewed(result.asPairs()), Array::fromDoubles(drawn->sizes, DType::Float64, parts));
    }
}

Tensor complexSignGradient(Node n) {
    const Tensor sign = n.saved("result");
    const Tensor size = aten("abs", n.saved("self"));
    return zeroedWhere(eq(size, 0), (n.grad() - sign * sign * aten("_conj_physical", n.grad())) / (2 * size));
}

} // namespace

void addComplexKernels(Registry& registry) {
    for (const ComplexPointwise& kind : complexPointwiseOps()) {
        for (const std::string_view overload : kind.overloads) {
            OpDef& op = registry.amend(overload);
            op.complexForward = [&kind](OpCall& call) { mapComplex(call, kind); };
            op.isHolomorphic = kind.isHolomorphic;
        }
    }
    for (const char* overload : {"clone", "_to_copy", "copy_", "lift_fresh_copy", "zero_", "zeros", "zeros_like",
                                 "new_zeros", "ones", "ones_like", "new_ones", "empty.memory_format", "empty_like",
                                 "empty_strided", "new_empty", "new_empty_strided"}) {
        OpDef& op = registry.amend(overload);
        op.complexForward = op.forward;
    }
    for (const char* overload : {"sum",
                                 "sum.dim_IntList",
                                 "mean",
                                 "mean.dim",
                                 "cumsum",
                                 "cat",
                                 "stack",
                                 "flip",
                                 "roll",
                                 "repeat",
                                 "tril",
                                 "triu",
                                 "trace",
                                 "diag_embed",
                                 "constant_pad_nd",
                                 "fill_.Scalar",
                                 "full",
                                 "full_like",
                                 "scalar_tensor",
                                 "where.self",
                                 "masked_fill.Scalar",
                                 "masked_fill_.Scalar",
                                 "index.Tensor",
                                 "index_select",
                                 "index_add",
                                 "index_add_",
                                 "index_put",
                                 "index_put_",
                                 "_index_put_impl_",
                                 "gather",
                                 "scatter_add",
                                 "scatter_add_",
                                 "select_backward",
                                 "slice_backward",
                                 "diagonal_backward",
                                 "unfold_backward",
                                 "as_strided_backward",
                                 "select_scatter",
                                 "slice_scatter"}) {
        registry.amend(overload).complexForward = [](OpCall& op) { outputResults(op, byParts); };
    }
    for (const char* overload : {"mm", "bmm", "mv", "dot"}) {
        OpDef& op = registry.amend(overload);
        op.isHolomorphic = true;
        op.complexForward = [overload](OpCall& call) {
            outputResults(call, [&](const Arguments& own) {
                return Tensors{productByParts(overload, own.at(0).tensor(), own.at(1).tensor())};
            });
        };
    }
    for (const char* overload : {"randn", "randn_like"}) {
        registry.amend(overload).complexForward = drawComplex;
    }
    OpDef& sign = registry.amend("sgn");
    sign.derivative = [real = sign.derivative](NodeCall& node) {
        if (isComplex(node.layout("self").dtype)) {
            node.give("self", complexSignGradient(node));
        } else {
            real(node);
        }
    };
}

} // namespace retrograde::ops
