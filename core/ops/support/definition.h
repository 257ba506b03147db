#pragma once

// What every file of op definitions uses.

#include "core/autograd/op.h"
#include "core/ops/support/functional.h"

#include <fmt/format.h>

namespace retrograde::ops {

/// Keeps a formula on one line: `[](Node n) { return -n.grad(); }`.
using Node = const NodeCall&;
using Forward = void (*)(OpCall&);
/// The gradient of one input.
using Formula = Tensor (*)(const NodeCall&);

struct InputFormula {
    std::string_view input;
    Formula formula;
};

/// A derivative that evaluates the formulas of the inputs that need a gradient, in the order of their
/// names, as PyTorch does. It gives nothing when the first output got no gradient.
std::function<void(NodeCall&)> formulas(std::initializer_list<InputFormula> list);
/// The same for an op whose only edge is `self`.
std::function<void(NodeCall&)> selfFormula(Formula formula);

/// The domain of an op one of whose arguments must stay above 0.
constexpr Domain aboveZero(std::size_t argument) {
    return {argument, 1e-12, std::nullopt};
}

Tensor sameGradient(const NodeCall& node);
Tensor zeroGradient(const NodeCall& node);

/// A sample, written as a Python argument list. Besides numbers, 'strings', None, True, False, dtypes
/// and [lists], it takes these tensors:
///
///     real(2,3)      sizes; values in (-2, 2)       index<4>(2,3)   sizes; integers in [0, 4)
///     positive(2,3)  sizes; values in (0.5, 2)      mask(2,3)       sizes; booleans
///     unit(2,3)      sizes; values in (0.1, 0.9)    longs(2,0,1)    exactly these integers
///     large(2,3)     sizes; values in (1.5, 4)
std::function<Values(Sampler&)> arguments(std::string text);

[[noreturn]] void throwOpError(const char* pythonType, fmt::string_view format, fmt::format_args values);

/// Throws the RuntimeError that a model gets for arguments that an op refuses.
template <class... Part>
[[noreturn]] void refuse(fmt::string_view format, const Part&... parts) {
    throwOpError("RuntimeError", format, fmt::make_format_args(parts...));
}

template <class... Part>
[[noreturn]] void refuseIndex(fmt::string_view format, const Part&... parts) {
    throwOpError("IndexError", format, fmt::make_format_args(parts...));
}

/// For an op whose output shape depends on values.
void requireValues(const OpCall& op);
/// Throws unless the type is floating or complex.
void requireFloating(const Arguments& op, DType dtype);
/// The `dtype` argument, or `fallback` if it is None.
DType dtypeOr(const Arguments& op, DType fallback);
/// Throws if a finite number would overflow the type, as -1e9 does in half precision.
void requireFits(const Value& number, DType dtype);
/// A number as an array with no dimensions: bool, int64 or float64.
Array numberArray(const Value& number);
/// Declares the next output, filled with zeros.
Array zeroedOutput(OpCall& op, const Layout& layout);
/// Declares the next output, with the values of `source` broadcast and converted.
Array copiedOutput(OpCall& op, const Layout& layout, const Array& source);

} // namespace retrograde::ops
