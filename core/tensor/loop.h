#pragma once

#include "core/tensor/layout.h"

#include <array>
#include <cstddef>

namespace retrograde {

/// Walks `sizes` in row-major order over N operands with the given strides (see Layout::expanded).
/// Calls `run(offsets, steps, count)` once for each innermost run of elements, where operand k's
/// i-th element lies at `offsets[k] + i * steps[k]` from its first. Adjacent dimensions are merged,
/// so contiguous operands take one call.
template <std::size_t N, class Run>
void forEachRun(const Shape& sizes, const std::array<const Shape*, N>& strides, Run&& run) {
    using Offsets = std::array<std::int64_t, N>;
    struct Dimension {
        std::int64_t size;
        Offsets steps;
        std::int64_t position;
    };
    absl::InlinedVector<Dimension, 6> dimensions; // Innermost first.
    for (std::size_t d = sizes.size(); d-- > 0;) {
        if (sizes[d] == 0) {
            return;
        }
        if (sizes[d] == 1) {
            continue;
        }
        Offsets steps;
        bool merges = !dimensions.empty();
        for (std::size_t k = 0; k < N; ++k) {
            steps[k] = (*strides[k])[d];
            merges = merges && steps[k] == dimensions.back().steps[k] * dimensions.back().size;
        }
        if (merges) {
            dimensions.back().size *= sizes[d];
        } else {
            dimensions.push_back({sizes[d], steps, 0});
        }
    }
    Offsets offsets{};
    if (dimensions.empty()) {
        run(offsets, Offsets{}, std::int64_t{1});
        return;
    }
    for (;;) {
        run(offsets, dimensions[0].steps, dimensions[0].size);
        std::size_t d = 1;
        for (; d < dimensions.size(); ++d) {
            Dimension& dimension = dimensions[d];
            const bool wraps = ++dimension.position == dimension.size;
            for (std::size_t k = 0; k < N; ++k) {
                offsets[k] += wraps ? -dimension.steps[k] * (dimension.size - 1) : dimension.steps[k];
            }
            if (!wraps) {
                break;
            }
            dimension.position = 0;
        }
        if (d == dimensions.size()) {
            return;
        }
    }
}

/// Calls `visit(offsets)` for each element, in row-major order.
template <std::size_t N, class Visit>
void forEachElement(const Shape& sizes, const std::array<const Shape*, N>& strides, Visit&& visit) {
    forEachRun<N>(sizes, strides, [&](auto offsets, const auto& steps, std::int64_t count) {
        for (std::int64_t i = 0; i < count; ++i) {
            visit(offsets);
            for (std::size_t k = 0; k < N; ++k) {
                offsets[k] += steps[k];
            }
        }
    });
}

} // namespace retrograde
