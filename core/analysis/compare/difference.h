#pragma once

#include "core/tensor/array.h"

#include <string>
#include <string_view>

namespace retrograde {

/// Two elements agree if they are within `absolute + relative * scale` of each other. The scale is the
/// larger of the two, or their tensor's mean magnitude if that is more: a sum that cancels to nearly
/// nothing still has the rounding error of its terms. NaN agrees with NaN.
struct Tolerance {
    double relative = 1e-4;
    double absolute = 1e-6;
};

enum class Agreement : std::uint8_t { Same, Differs, ShapeDiffers, OnlyInA, OnlyInB, NoValues };

struct Difference {
    Agreement agreement = Agreement::Same;
    /// How many elements disagree.
    std::int64_t count = 0;
    /// The largest distance, infinite where only one side is finite, and its row-major position.
    double largest = 0;
    std::int64_t position = 0;
    /// The norm of the difference over the larger of the two norms.
    double relative = 0;

    bool disagrees() const { return agreement != Agreement::Same && agreement != Agreement::NoValues; }
};

Difference differenceOf(const Array& a, const Array& b, const Tolerance& tolerance);

/// "same", "differs", "shape-differs", "only-in-a", "only-in-b" or "no-values".
std::string_view agreementName(Agreement agreement);
/// A clause for a table: "3 of 12 differ; worst at [1, 2]: 0.5 against 0.75".
std::string describeDifference(const Difference& difference, const Array& a, const Array& b);

} // namespace retrograde
