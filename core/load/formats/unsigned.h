#pragma once

#include "core/tensor/array.h"

namespace retrograde {

/// Reads little-endian unsigned integers as int64. They have the width of `signedType`, as token ids often do.
/// Throws OpError if the count is wrong, or if a value does not fit.
Array unsignedFromBytes(const Shape& sizes, DType signedType, std::span<const std::byte> bytes);

} // namespace retrograde
