#pragma once

#include "core/ops/support/definition.h"

namespace retrograde::ops {

/// The elements of an array that indices pick. The one at position p of `sizes` lies at
/// `offsets[p] + p · strides` from the array's first element. Every indexing op is a selection
/// followed by a read or a write.
struct Selection {
    Shape sizes;
    Shape strides;
    /// int64; broadcasts to `sizes`. Without values if the indices have none.
    Array offsets;
};

enum class Combining : std::uint8_t { Assign, Add, Multiply, Max, Min };

/// The offsets of indices along a dimension, in the shape of `indices`. Throws `pythonType` for one that is
/// out of bounds.
Array offsetsAlong(const Array& indices, const Layout& layout, std::int64_t dim, bool allowsNegative,
                   const char* pythonType);
/// The row-major positions of an array's non-zero elements.
std::vector<std::int64_t> nonzeroPositions(const Array& array);

/// Declares the next output, with the selected elements of `source`.
void outputSelected(OpCall& op, const Array& source, const Selection& selection);
/// Combines `values`, broadcast, with the selected elements of `target`, in row-major order.
void writeSelected(const Array& target, const Selection& selection, const Array& values, Combining combining);

/// Throws unless `source` has the type of `self`.
void requireSameType(const Arguments& op, const Layout& self, const Layout& source);

} // namespace retrograde::ops
