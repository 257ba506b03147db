#include "core/trace/array_summary.h"

#include <algorithm>
#include <cmath>

namespace retrograde {
namespace {

/// Calls `visit(a, b)` with the elements of two arrays of one shape, or with those of one array twice.
template <class Visit>
void forEachPair(const Array& first, const Array& second, Visit visit) {
    const DType held = first.dtype == DType::Float64 ? DType::Float64 : DType::Float32;
    const Array a = first.packed(held);
    const Array b = &first == &second ? a : second.packed(held);
    const auto run = [&]<class T>(T) {
        const T* left = a.data<T>();
        const T* right = b.data<T>();
        for (std::int64_t i = 0, count = a.numel(); i < count; ++i) {
            visit(static_cast<double>(left[i]), static_cast<double>(right[i]));
        }
    };
    withFloating(held, run);
}

} // namespace

std::optional<ArraySummary> summarize(const Array& first, const Array* other) {
    if (!first.hasValues() || first.numel() == 0 || (other && (!other->hasValues() || other->sizes != first.sizes))) {
        return std::nullopt;
    }
    if (isComplex(first.dtype)) {
        return summarize(magnitudesOf(first, other));
    }
    ArraySummary summary;
    forEachPair(first, other ? *other : first, [&](double a, double b) {
        // An infinity that stays is no change.
        const double difference = a == b ? 0 : a - b;
        const double number = other ? difference : a;
        summary.norm += number * number;
        summary.zeros += number == 0 ? 1 : 0;
        summary.nonFinite += std::isfinite(number) ? 0 : 1;
    });
    summary.norm = summary.nonFinite > 0 ? std::sqrt(summary.norm) : std::min(std::sqrt(summary.norm), 1e308);
    return summary;
}

} // namespace retrograde
