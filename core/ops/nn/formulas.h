// Shorthand for writing derivatives and composites in ops.
//
// Note [Order of ops]
// Sequence numbers decide the order of backward, so a composite must run its ops in PyTorch's order. C++ leaves the
// order of operands open: where both sides of an operator run ops, a composite gives each a statement of its own.
#pragma once

#include "core/ops/support/functional.h"

namespace retrograde::nn {

using ops::aten;
using ops::contiguous;
using ops::eq;
using ops::expand;
using ops::ge;
using ops::gt;
using ops::keptWhere;
using ops::le;
using ops::lt;
using ops::narrow;
using ops::operator+;
using ops::operator-;
using ops::operator*;
using ops::operator/;
using ops::reshape;
using ops::scaled;
using ops::sum;
using ops::to;
using ops::unsqueeze;
using ops::where;
using ops::zeros;
using ops::zerosLike;

/// An undefined factor counts as one, and an undefined term as zero.
Tensor scaled(const Tensor& x, const Tensor& factor);
Tensor plus(const Tensor& a, const Tensor& b);

Tensor view(const Tensor& x, const Shape& sizes);
Tensor permute(const Tensor& x, const Shape& order);
Tensor squeeze(const Tensor& x, std::int64_t dimension);
/// Swaps the last two dimensions.
Tensor transposed(const Tensor& x);
Tensor slice(const Tensor& x, std::int64_t dimension, std::int64_t begin, std::int64_t end);
Tensor mean(const Tensor& x, const Shape& dimensions, bool keepDimensions = false);

enum Reduction : std::int64_t { kNoReduction, kMean, kSum };
/// Throws OpError for a number that names no reduction.
Reduction reductionOf(const Value& argument);
Tensor reduced(const Tensor& losses, Reduction reduction);

} // namespace retrograde::nn
