#include "core/analysis/compare/difference.h"

#include "core/analysis/findings/wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

namespace retrograde {

Difference differenceOf(const Array& a, const Array& b, const Tolerance& tolerance) {
    if (a.sizes != b.sizes) {
        return {Agreement::ShapeDiffers};
    }
    if (!a.hasValues() || !b.hasValues()) {
        return {Agreement::NoValues};
    }
    const auto [left, right] = pairedDoubles(a, b);
    double magnitudes = 0;
    std::array<double, 3> squares{};
    for (std::size_t i = 0; i < left.size(); ++i) {
        if (std::isfinite(left[i]) && std::isfinite(right[i])) {
            magnitudes += std::min(std::abs(left[i]), std::abs(right[i]));
            squares[0] += left[i] * left[i];
            squares[1] += right[i] * right[i];
            squares[2] += (left[i] - right[i]) * (left[i] - right[i]);
        }
    }
    const double usual = magnitudes / std::max<double>(left.size(), 1);
    const bool exact = !isDifferentiable(a.dtype) && !isDifferentiable(b.dtype);
    const std::size_t parts = isComplex(a.dtype) || isComplex(b.dtype) ? 2 : 1;

    Difference difference;
    std::int64_t lastCounted = -1;
    difference.relative = squares[2] > 0 ? std::sqrt(squares[2] / std::max(squares[0], squares[1])) : 0;
    for (std::size_t i = 0; i < left.size(); ++i) {
        if (left[i] == right[i] || (std::isnan(left[i]) && std::isnan(right[i]))) {
            continue;
        }
        const bool finite = std::isfinite(left[i]) && std::isfinite(right[i]);
        const double distance = finite ? std::abs(left[i] - right[i]) : std::numeric_limits<double>::infinity();
        const double scale = std::max({std::abs(left[i]), std::abs(right[i]), usual});
        const auto position = static_cast<std::int64_t>(i / parts);
        if (!finite || exact || distance > tolerance.absolute + tolerance.relative * scale) {
            difference.count += std::exchange(lastCounted, position) != position ? 1 : 0;
        }
        if (distance > difference.largest) {
            difference.largest = distance;
            difference.position = position;
        }
    }
    difference.agreement = difference.count > 0 ? Agreement::Differs : Agreement::Same;
    return difference;
}

std::string_view agreementName(Agreement agreement) {
    constexpr std::array<std::string_view, 6> kNames{"same",      "differs",   "shape-differs",
                                                     "only-in-a", "only-in-b", "no-values"};
    return kNames[static_cast<std::size_t>(agreement)];
}

std::string describeDifference(const Difference& difference, const Array& a, const Array& b) {
    switch (difference.agreement) {
    case Agreement::Same:
        return difference.largest == 0 ? "identical" : fmt::format("within {:.1e}", difference.largest);
    case Agreement::Differs:
        break;
    case Agreement::ShapeDiffers:
        return fmt::format("shape {} against {}", shapeText(a.sizes), shapeText(b.sizes));
    case Agreement::OnlyInA:
        return "only in A";
    case Agreement::OnlyInB:
        return "only in B";
    case Agreement::NoValues:
        return "the same shape; no values to compare";
    }
    std::string values = elementText(a, difference.position, 7) + " against " + elementText(b, difference.position, 7);
    if (a.numel() == 1) {
        return values;
    }
    return fmt::format("{} of {} differ; worst at {}: {}", difference.count, a.numel(),
                       positionText(a.sizes, difference.position), values);
}

} // namespace retrograde
