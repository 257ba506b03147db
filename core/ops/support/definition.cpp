#include "core/ops/support/definition.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace retrograde::ops {

std::function<void(NodeCall&)> formulas(std::initializer_list<InputFormula> list) {
    std::vector<InputFormula> sorted(list);
    std::sort(sorted.begin(), sorted.end(), [](const auto& a, const auto& b) { return a.input < b.input; });
    return [sorted = std::move(sorted)](NodeCall& node) {
        for (const auto& [input, formula] : sorted) {
            if (node.grad() && node.needs(input)) {
                node.give(input, formula(node));
            }
        }
    };
}

std::function<void(NodeCall&)> selfFormula(Formula formula) {
    return formulas({{"self", formula}});
}

Tensor sameGradient(const NodeCall& node) {
    return node.grad();
}

Tensor zeroGradient(const NodeCall& node) {
    return zerosLike(node.grad());
}

void throwOpError(const char* pythonType, fmt::string_view format, fmt::format_args values) {
    throw OpError(fmt::vformat(format, values), pythonType);
}

void requireValues(const OpCall& op) {
    if (!op.hasValues()) {
        throw NeedsValues(fmt::format("the shape that {} gives depends on values", op.schema().name));
    }
}

void requireFloating(const Arguments& op, DType dtype) {
    if (!isDifferentiable(dtype)) {
        refuse("{} needs a floating-point tensor, but got {}", op.schema().name, dtypeName(dtype));
    }
}

DType dtypeOr(const Arguments& op, DType fallback) {
    const Value& dtype = op["dtype"];
    return dtype.isNone() ? fallback : dtype.dtype();
}

void requireFits(const Value& number, DType dtype) {
    const double value = number.real();
    bool fits = true;
    if (isInteger(dtype)) {
        const double limit = std::ldexp(1, 8 * itemSize(dtype) - (dtype == DType::UInt8 ? 0 : 1));
        fits = value >= -limit && (value < limit || (dtype == DType::Int64 && !number.is<double>()));
    } else if (isFloating(dtype) && dtype != DType::Float64 && std::isfinite(value)) {
        fits = std::abs(value) <= (dtype == DType::Half ? 65504 : std::numeric_limits<float>::max());
    }
    if (!fits) {
        refuse("{} cannot be converted to {} without overflow", value, dtypeName(dtype));
    }
}

Array numberArray(const Value& number) {
    if (number.is<double>()) {
        return Array::full({}, DType::Float64, number.real());
    }
    const std::int64_t whole = number.integer();
    return Array::fromIntegers({}, number.is<bool>() ? DType::Bool : DType::Int64, {&whole, 1});
}

Array zeroedOutput(OpCall& op, const Layout& layout) {
    Array result = op.output(layout);
    if (op.hasValues()) {
        fill(result, 0);
    }
    return result;
}

Array copiedOutput(OpCall& op, const Layout& layout, const Array& source) {
    Array result = op.output(layout);
    if (op.hasValues()) {
        copyInto(result, source);
    }
    return result;
}

} // namespace retrograde::ops
