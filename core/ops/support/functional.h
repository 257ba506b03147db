#pragma once

// Terse calls for writing derivatives and composites. Each dispatches the ops that the same expression
// dispatches in PyTorch's C++, so a gradient's own graph has PyTorch's nodes.

#include "core/autograd/tensor.h"

namespace retrograde::ops {

template <class... Argument>
[[gnu::noinline]] Tensors atenAll(std::string_view overload, const Argument&... arguments) {
    Values values;
    (values.emplace_back(arguments), ...);
    return callAll(overload, std::move(values));
}

/// Runs an overload on arguments in schema order, and gives its first result.
template <class... Argument>
[[gnu::noinline]] Tensor aten(std::string_view overload, const Argument&... arguments) {
    return call(overload, [&] {
        Values values;
        (values.emplace_back(arguments), ...);
        return values;
    }());
}

inline constexpr std::nullopt_t kNone = std::nullopt;

Tensor operator-(const Tensor& a);
Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator/(const Tensor& a, const Tensor& b);
Tensor operator+(const Tensor& a, double b);
Tensor operator-(const Tensor& a, double b);
Tensor operator*(const Tensor& a, double b);
Tensor operator/(const Tensor& a, double b);
Tensor operator+(double a, const Tensor& b);
Tensor operator-(double a, const Tensor& b);
Tensor operator*(double a, const Tensor& b);
Tensor operator/(double a, const Tensor& b);
/// Dispatches nothing for a factor of 1.
Tensor scaled(const Tensor& a, double factor);
Tensor pow(const Tensor& a, double exponent);

// `b` is a tensor or a number.
Tensor eq(const Tensor& a, const Value& b);
Tensor lt(const Tensor& a, const Value& b);
Tensor le(const Tensor& a, const Value& b);
Tensor gt(const Tensor& a, const Value& b);
Tensor ge(const Tensor& a, const Value& b);
Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b);
/// `a` where the condition holds, and 0 elsewhere.
Tensor keptWhere(const Tensor& condition, const Tensor& a);
Tensor zeroedWhere(const Tensor& condition, const Tensor& a);
/// The same in place, for a tensor that the caller has just made.
Tensor zeroInPlaceWhere(const Tensor& condition, const Tensor& a);

Tensor zeros(const Shape& sizes, DType dtype);
Tensor zerosLike(const Tensor& a);
Tensor scalarTensor(const Value& number, DType dtype);
/// These two return `a` itself when nothing needs to change.
Tensor to(const Tensor& a, DType dtype);
Tensor contiguous(const Tensor& a);

Tensor reshape(const Tensor& a, const Shape& sizes);
Tensor expand(const Tensor& a, const Shape& sizes);
Tensor unsqueeze(const Tensor& a, std::int64_t dim);
Tensor narrow(const Tensor& a, std::int64_t dim, std::int64_t start, std::int64_t length);
/// Adds `before` and `after` elements along one dimension, or drops as many if they are negative.
Tensor paddedAlong(const Tensor& a, std::int64_t dim, std::int64_t before, std::int64_t after, const Value& value);
Tensor sum(const Tensor& a, const Shape& dims, bool keepdim = false);
/// Undoes broadcasting from `sizes`.
Tensor sumTo(const Tensor& a, const Shape& sizes);

} // namespace retrograde::ops
