#pragma once

#include "core/tensor/array.h"

#include <optional>

namespace retrograde {

struct ArraySummary {
    /// Finite if every element is.
    double norm = 0;
    std::int64_t zeros = 0;
    std::int64_t nonFinite = 0;
};

/// Of an array, or with `other`, of the difference of the two. None without values, or without elements.
std::optional<ArraySummary> summarize(const Array& first, const Array* other = nullptr);

} // namespace retrograde
