// Pointwise ops, reductions and matrix products.
#include "core/load/exported/onnx/lowering.h"
#include "core/ops/support/strides.h"

#include <limits>

namespace retrograde::exported::onnx {
namespace {

using Pair = std::pair<const char*, const char*>;

constexpr Pair kUnary[] = {
    {"Abs", "abs"},           {"Acos", "acos"},
    {"Acosh", "acosh"},       {"Asin", "asin"},
    {"Asinh", "asinh"},       {"Atan", "atan"},
    {"Atanh", "atanh"},       {"Ceil", "ceil"},
    {"Cos", "cos"},           {"Cosh", "cosh"},
    {"Erf", "erf"},           {"Exp", "exp"},
    {"Floor", "floor"},       {"HardSwish", "hardswish"},
    {"IsNaN", "isnan"},       {"Log", "log"},
    {"Mish", "mish"},         {"Neg", "neg"},
    {"Not", "logical_not"},   {"Reciprocal", "reciprocal"},
    {"Relu", "relu"},         {"Round", "round"},
    {"Sigmoid", "sigmoid"},   {"Sign", "sign"},
    {"Sin", "sin"},           {"Sinh", "sinh"},
    {"Softplus", "softplus"}, {"Sqrt", "sqrt"},
    {"Tan", "tan"},           {"Tanh", "tanh"},
};

/// Each folds its inputs from the left, however many there are.
constexpr Pair kBinary[] = {
    {"Add", "add.Tensor"},
    {"And", "logical_and"},
    {"Equal", "eq.Tensor"},
    {"Greater", "gt.Tensor"},
    {"GreaterOrEqual", "ge.Tensor"},
    {"Less", "lt.Tensor"},
    {"LessOrEqual", "le.Tensor"},
    {"MatMul", "matmul"},
    {"Max", "maximum"},
    {"Min", "minimum"},
    {"Mul", "mul.Tensor"},
    {"Or", "logical_or"},
    {"Sub", "sub.Tensor"},
    {"Sum", "add.Tensor"},
    {"Xor", "logical_xor"},
};

Tensor folded(Op op, const char* overload) {
    Tensor result = op[0];
    for (std::size_t i = 1; i < op.node.inputs.size(); ++i) {
        result = aten(overload, result, op[i]);
    }
    return result;
}

Tensor power(Op op) {
    const Tensor exponent = op[1];
    const bool isNumber = exponent.dim() == 0 && !exponent.requiresGrad() && exponent.hasValues();
    return ops::to(isNumber ? aten("pow.Tensor_Scalar", op[0], op.number(1))
                            : aten("pow.Tensor_Tensor", op[0], exponent),
                   op[0].dtype());
}

Tensor isInfinite(Op op) {
    const bool positive = op.attribute("detect_positive", 1).boolean();
    const bool negative = op.attribute("detect_negative", 1).boolean();
    if (positive == negative) {
        return positive ? aten("isinf", op[0]) : aten("zeros_like", op[0], DType::Bool);
    }
    return aten("eq.Scalar", op[0], (positive ? 1 : -1) * std::numeric_limits<double>::infinity());
}

Tensor gemm(Op op) {
    const Tensor a = op.attribute("transA", 0).boolean() ? aten("t", op[0]) : op[0];
    const Tensor b = op.attribute("transB", 0).boolean() ? aten("t", op[1]) : op[1];
    const Value alpha = op.attribute("alpha", 1.0);
    return op.has(2) ? aten("addmm", op[2], a, b, op.attribute("beta", 1.0), alpha)
                     : ops::scaled(aten("mm", a, b), alpha.real());
}

Tensor cumulativeSum(Op op) {
    const Shape axis{op.number(1).integer()};
    const bool isReversed = op.attribute("reverse", 0).boolean();
    const Tensor x = isReversed ? aten("flip", op[0], axis) : op[0];
    Tensor sums = aten("cumsum", x, axis[0], x.dtype());
    if (op.attribute("exclusive", 0).boolean()) {
        sums = aten("sub.Tensor", sums, x);
    }
    return isReversed ? aten("flip", sums, axis) : sums;
}

using Reduce = Tensor (*)(const Tensor& x, const Shape& axes, bool keep);

void addReduction(Lowerings& table, std::string_view name, Reduce reduce) {
    const auto rule = [reduce](Op op) {
        // The axes moved from an attribute to an input in opset 18, and in opset 13 for ReduceSum.
        const Shape axes = op.has(1) ? op.integers(1) : op.attribute("axes").shape();
        if (axes.empty() && op.attribute("noop_with_empty_axes", 0).boolean()) {
            return op[0];
        }
        const Shape wrapped = axes.empty() ? ops::allDims(op[0].dim()) : ops::wrapDims(axes, op[0].dim());
        return ops::to(reduce(op[0], wrapped, op.attribute("keepdims", 1).boolean()), op[0].dtype());
    };
    table.add(name, rule, 1);
}

Tensor product(const Tensor& x, const Shape& axes, bool keep) {
    Tensor result = x;
    for (const Int axis : axes) {
        result = aten("prod.dim_int", result, axis, true);
    }
    return keep ? result : aten("squeeze.dims", result, axes);
}

void addReductions(Lowerings& table) {
    using X = const Tensor&;
    using Axes = const Shape&;
    addReduction(table, "ReduceSum", ops::sum);
    addReduction(table, "ReduceProd", product);
    addReduction(table, "ReduceMean", [](X x, Axes axes, bool keep) { return aten("mean.dim", x, axes, keep); });
    addReduction(table, "ReduceMax", [](X x, Axes axes, bool keep) { return aten("amax", x, axes, keep); });
    addReduction(table, "ReduceMin", [](X x, Axes axes, bool keep) { return aten("amin", x, axes, keep); });
    addReduction(table, "ReduceL1",
                 [](X x, Axes axes, bool keep) { return aten("linalg_vector_norm", x, 1, axes, keep); });
    addReduction(table, "ReduceL2",
                 [](X x, Axes axes, bool keep) { return aten("linalg_vector_norm", x, 2, axes, keep); });
    addReduction(table, "ReduceLogSumExp", [](X x, Axes axes, bool keep) { return aten("logsumexp", x, axes, keep); });
    addReduction(table, "ReduceSumSquare",
                 [](X x, Axes axes, bool keep) { return ops::sum(ops::pow(x, 2), axes, keep); });
    for (const auto& [name, overload] : {Pair{"ArgMax", "argmax"}, Pair{"ArgMin", "argmin"}}) {
        table.add(name, [overload](Op op) {
            if (op.attribute("select_last_index", 0).boolean()) {
                throw Unsupported("select_last_index");
            }
            return aten(overload, op[0], op.axis(0), op.attribute("keepdims", 1).boolean());
        });
    }
    table.add("CumSum", cumulativeSum, 1);
    table.add(
        "TopK",
        [](Op op) { return atenAll("topk", op[0], op.number(1), op.axis(-1), op.attribute("largest", 1).boolean()); },
        1);
}

void addActivations(Lowerings& table) {
    table.add("Celu", [](Op op) { return aten("celu", op[0], op.attribute("alpha", 1.0)); });
    table.add("Elu", [](Op op) { return aten("elu", op[0], op.attribute("alpha", 1.0)); });
    table.add("Selu", [](Op op) {
        return aten("elu", op[0], op.attribute("alpha", 1.6732632423543772), op.attribute("gamma", 1.0507009873554805));
    });
    table.add("Gelu", [](Op op) { return aten("gelu", op[0], op.attribute("approximate", "none")); });
    table.add("LeakyRelu", [](Op op) { return aten("leaky_relu", op[0], op.attribute("alpha", 0.01)); });
    table.add("PRelu", [](Op op) { return aten("_prelu_kernel", op[0], op[1]); });
    table.add("Softmax", [](Op op) { return aten("softmax.int", op[0], op.axis(-1)); });
    table.add("LogSoftmax", [](Op op) { return aten("log_softmax.int", op[0], op.axis(-1)); });
    table.add("Softsign", [](Op op) { return aten("div.Tensor", op[0], aten("add.Scalar", aten("abs", op[0]), 1)); });
    table.add("HardSigmoid", [](Op op) {
        const Tensor line =
            aten("add.Scalar", aten("mul.Scalar", op[0], op.attribute("alpha", 0.2)), op.attribute("beta", 0.5));
        return aten("hardtanh", line, 0, 1);
    });
    table.add(
        "Clip",
        [](Op op) {
            return op.has(1) || op.has(2) ? aten("clamp.Tensor", op[0], op.optional(1), op.optional(2)) : op[0];
        },
        1);
}

} // namespace

void addMathOps(Lowerings& table) {
    for (const auto& [name, overload] : kUnary) {
        table.add(name, [overload](Op op) { return aten(overload, op[0]); });
    }
    for (const auto& [name, overload] : kBinary) {
        table.add(name, [overload](Op op) { return folded(op, overload); });
    }
    table.add("Div", [](Op op) {
        return isFloating(op[0].dtype()) ? aten("div.Tensor", op[0], op[1])
                                         : aten("div.Tensor_mode", op[0], op[1], "trunc");
    });
    table.add("Mod",
              [](Op op) { return folded(op, op.attribute("fmod", 0).boolean() ? "fmod.Tensor" : "remainder.Tensor"); });
    table.add("Mean", [](Op op) { return aten("div.Scalar", folded(op, "add.Tensor"), op.node.inputs.size()); });
    table.add("Pow", power, 1);
    table.add("IsInf", isInfinite);
    table.add("Where", [](Op op) { return ops::where(op[0], op[1], op[2]); });
    table.add("Cast", [](Op op) { return ops::to(op[0], dtypeOf(op.attribute("to").integer())); });
    table.add("CastLike", [](Op op) { return ops::to(op[0], op[1].dtype()); }, 1);
    table.add("Gemm", gemm);
    table.add("Einsum", [](Op op) { return aten("einsum", op.attribute("equation"), op.all()); });
    addReductions(table);
    addActivations(table);
}

} // namespace retrograde::exported::onnx
