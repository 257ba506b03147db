// Pointwise ops and matrix products.
#include "core/load/exported/onnx/lowering.h"

#include <limits>

namespace retrograde::exported::onnx {
namespace {

using Pair = std::pair<const char*, const char*>;

constexpr Pair kUnary[] = {
    {"Abs", "abs"},
    {"Acos", "acos"},
    {"Acosh", "acosh"},
    {"Asin", "asin"},
    {"Asinh", "asinh"},
    {"Atan", "atan"},
    {"Atanh", "atanh"},
    {"Ceil", "ceil"},
    {"Cos", "cos"},
    {"Cosh", "cosh"},
    {"Erf", "erf"},
    {"Exp", "exp"},
    {"Floor", "floor"},
    {"HardSwish", "hardswish"},
    {"IsNaN", "isnan"},
    {"Log", "log"},
    {"Mish", "mish"},
    {"Neg", "neg"},
    {"Not", "logical_not"},
    {"Reciprocal", "reciprocal"},
    {"Relu", "relu"},
    {"Round", "round"},
    {"Sigmoid", "sigmoid"},
    {"Sign", "sign"},
    {"Sin", "sin"},
    {"Sinh", "sinh"},
    {"Softplus", "softplus"},
    {"Sqrt", "sqrt"},
    {"BitwiseNot", "bitwise_not"},
    {"Det", "linalg_det"},
    {"Tan", "tan"},
    {"Tanh", "tanh"},
};

/// Each folds its inputs from the left, however many there are.
constexpr Pair kBinary[] = {
    {"Add", "add.Tensor"},
    {"And", "logical_and"},
    {"BitwiseAnd", "bitwise_and.Tensor"},
    {"BitwiseOr", "bitwise_or.Tensor"},
    {"BitwiseXor", "bitwise_xor.Tensor"},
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

/// Before opset 13, the op runs over all the dimensions from the axis on.
Tensor alongAxis(Op op, const std::function<Tensor(const Tensor&, Int)>& run) {
    const Tensor x = op[0];
    const Int axis = op.axis(op.opset < 13 ? 1 : -1);
    if (op.opset >= 13 || axis == x.dim() - 1) {
        return run(x, axis);
    }
    return ops::reshape(run(aten("flatten.using_ints", x, axis, -1), axis), x.sizes());
}

Tensor hardmax(const Tensor& x, Int axis) {
    const Tensor largest = aten("argmax", x, axis, true);
    return aten("scatter.value", ops::zerosLike(x), axis, largest, 1);
}

Tensor shrunk(Op op) {
    const Tensor x = op[0];
    const Tensor isKept = ops::gt(aten("abs", x), op.attribute("lambd", 0.5));
    return ops::to(ops::keptWhere(isKept, aten("sub.Tensor", x, aten("sign", x), op.attribute("bias", 0.0))),
                   x.dtype());
}

void addRandomOps(Lowerings& table) {
    const auto typeOf = [](Op op) {
        if (const Value code = op.attribute("dtype"); !code.isNone()) {
            return dtypeOf(code.integer());
        }
        return op.has(0) ? op[0].dtype() : DType::Float32;
    };
    const auto blank = [=](Op op) {
        return ops::zeros(op.has(0) ? op[0].sizes() : op.attribute("shape").shape(), typeOf(op));
    };
    for (const char* name : {"RandomNormal", "RandomNormalLike"}) {
        table.add(
            name,
            [=](Op op) { return aten("normal_", blank(op), op.attribute("mean", 0.0), op.attribute("scale", 1.0)); },
            0);
    }
    for (const char* name : {"RandomUniform", "RandomUniformLike"}) {
        table.add(
            name,
            [=](Op op) { return aten("uniform_", blank(op), op.attribute("low", 0.0), op.attribute("high", 1.0)); }, 0);
    }
    table.add("Bernoulli", [=](Op op) { return ops::to(aten("bernoulli", op[0]), typeOf(op)); });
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
    for (const auto& [name, overload] : {Pair{"Softmax", "softmax.int"}, Pair{"LogSoftmax", "log_softmax.int"}}) {
        table.add(name, [overload](Op op) {
            return alongAxis(op, [overload](const Tensor& x, Int axis) { return aten(overload, x, axis); });
        });
    }
    table.add("Hardmax", [](Op op) { return alongAxis(op, hardmax); });
    table.add("Shrink", shrunk);
    table.add("ThresholdedRelu", [](Op op) { return aten("threshold", op[0], op.attribute("alpha", 1.0), 0); });
    table.add("Swish", [](Op op) {
        return aten("mul.Tensor", op[0], aten("sigmoid", ops::scaled(op[0], op.attribute("alpha", 1.0).real())));
    });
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
    table.add("BitShift", [](Op op) {
        return folded(op, op.attribute("direction").string() == "LEFT" ? "__lshift__.Tensor" : "__rshift__.Tensor");
    });
    table.add("Gemm", gemm);
    table.add("Einsum", [](Op op) { return aten("einsum", op.attribute("equation"), op.all()); });
    addRandomOps(table);
    addActivations(table);
}

} // namespace retrograde::exported::onnx
