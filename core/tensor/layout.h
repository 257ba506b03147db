#pragma once

#include "core/tensor/dtype.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <cstdint>
#include <string>

namespace retrograde {

/// Sizes, strides or a list of dimensions.
using Shape = absl::InlinedVector<std::int64_t, 4>;

/// Throws OpError for a negative size or an overflow.
std::int64_t numel(const Shape& sizes);
Shape contiguousStrides(const Shape& sizes);
/// Throws OpError, naming both shapes and the dimension that differs.
Shape broadcastShapes(const Shape& a, const Shape& b);
bool isExpandableTo(const Shape& sizes, const Shape& target);
/// Resolves a negative dimension; a tensor with no dimensions takes 0 and -1. Throws an IndexError.
std::int64_t wrapDim(std::int64_t dim, std::int64_t rank);
/// "[2, 3]"
std::string shapeText(const Shape& sizes);

/// Where a tensor's elements lie in its storage. Strides and offset count elements.
struct Layout {
    Shape sizes;
    Shape strides;
    std::int64_t offset = 0;
    DType dtype = DType::Float32;
    /// The elements are the conjugates of what the storage holds.
    bool isConjugate = false;

    static Layout contiguous(const Shape& sizes, DType dtype);

    std::int64_t dim() const { return static_cast<std::int64_t>(sizes.size()); }
    std::int64_t size(std::int64_t dimension) const;
    std::int64_t numel() const;
    std::int64_t bytes() const { return numel() * itemSize(dtype); }
    /// The number of storage elements that the layout needs, offset included.
    std::int64_t extent() const;
    bool isContiguous() const;
    /// Contiguous under some order of the dimensions.
    bool isDense() const;
    /// Several elements certainly share an address, as after `expand`.
    bool hasInternalOverlap() const;
    /// The layout that `empty_like` gives: dense, in the same order of dimensions, at offset 0.
    Layout denseLike() const;
    /// Broadcasts to `target` with zero strides.
    Layout expanded(const Shape& target) const;
    /// What the storage holds of a complex tensor, as real numbers with a last dimension of 2. Any other is its own.
    Layout asPairs() const;

    bool operator==(const Layout& other) const {
        // Shapes are short, and a call to memcmp costs more than these loops.
        return offset == other.offset && dtype == other.dtype && isConjugate == other.isConjugate &&
               std::ranges::equal(sizes, other.sizes, std::equal_to()) &&
               std::ranges::equal(strides, other.strides, std::equal_to());
    }

    template <class Hash>
    friend Hash AbslHashValue(Hash hash, const Layout& layout) { // NOLINT(readability-identifier-naming)
        return Hash::combine(std::move(hash), layout.sizes, layout.strides, layout.offset, layout.dtype);
    }
};

} // namespace retrograde
