#pragma once

// Arithmetic on layouts: what the view ops return, and how kernels address part of an array.
// Dimensions given to these functions are already wrapped and checked.

#include "core/autograd/tensor.h"

#include <span>

namespace retrograde::ops {

Layout permuted(const Layout& layout, const Shape& order);
Layout selected(Layout layout, std::int64_t dim, std::int64_t index);
Layout narrowed(Layout layout, std::int64_t dim, std::int64_t start, std::int64_t length);
Layout unsqueezed(Layout layout, std::int64_t dim);
/// With Python's rules for the bounds, each of which may be None. This one wraps and checks its arguments.
Layout sliced(Layout layout, std::int64_t dim, const Value& start, const Value& end, std::int64_t step);
/// So do these three.
Layout selectedChecked(const Layout& layout, std::int64_t dim, std::int64_t index);
Layout diagonalOf(const Layout& layout, std::int64_t offset, std::int64_t dim1, std::int64_t dim2);
Layout unfolded(Layout layout, std::int64_t dim, std::int64_t size, std::int64_t step);

/// For a layout that the user spelled out: one stride for each size, none negative, and no overflow.
void requireValidStrides(const Layout& layout);
/// Works out a -1 among the sizes, and checks that they hold `count` elements.
Shape inferSizes(Shape sizes, std::int64_t count);
/// The strides under which `sizes` reads the same elements in the same order, if there are any.
std::optional<Shape> viewStrides(const Layout& layout, const Shape& sizes);

/// The dimensions by falling stride.
Shape outermostFirst(const Layout& layout);
/// A dense layout whose dimensions follow the given strides, of which earlier ones take precedence.
Layout denseInOrderOf(const Shape& sizes, std::span<const Shape> strides, DType dtype);
Layout channelsLast(const Shape& sizes, DType dtype);
bool isChannelsLast(const Layout& layout);
/// The layout of a copy under a `memory_format` argument, which may be None.
Layout formatted(const Layout& like, const Value& memoryFormat, DType dtype);

/// Wraps each dimension, and refuses one that comes twice.
Shape wrapDims(const Shape& dims, std::int64_t rank);
/// 0, 1, ..., rank - 1
Shape allDims(std::int64_t rank);
bool contains(const Shape& dims, std::int64_t dim);

} // namespace retrograde::ops
