#include "core/analysis/shrink/fills.h"

#include "core/analysis/findings/queries.h"

#include <algorithm>
#include <cmath>

namespace retrograde::shrinking {
namespace {

/// It stays on its side of 0 and of 1, and is rounded away from 1 if it is far from it.
double sortOf(double value) {
    const double size = std::abs(value);
    if (!std::isfinite(size) || size == 0 || size == 1) {
        return value;
    }
    if (size < 0.1) {
        return std::copysign(std::pow(10, std::floor(std::log10(size))), value);
    }
    if (size > 10) {
        return std::copysign(std::pow(10, std::ceil(std::log10(size))), value);
    }
    return std::copysign(size < 1 ? 0.5 : 2, value);
}

/// The position of the first NaN, or else of the first infinity.
std::optional<std::int64_t> firstBad(const std::vector<double>& values) {
    auto found = std::ranges::find_if(values, [](double value) { return std::isnan(value); });
    if (found == values.end()) {
        found = std::ranges::find_if(values, [](double value) { return std::isinf(value); });
    }
    return found == values.end() ? std::nullopt : std::optional(found - values.begin());
}

/// For an operand of another shape than the bad tensor: one that is not finite, or else the nearest to 0.
double likeliestElement(const Array& operand) {
    const std::vector<double> values = operand.toDoubles();
    if (const auto position = firstBad(values)) {
        return values[*position];
    }
    return std::ranges::min(values, {}, [](double value) { return std::abs(value); });
}

} // namespace

std::map<Register, double> fillsFor(const Trace& trace, OpId op, TensorId bad) {
    const OpRecord& record = trace.ops[op];
    const Array result = trace.valueAt(bad, std::max(record.end, trace.tensors[bad].born));
    const auto position = result.hasValues() && !isComplex(result.dtype) ? firstBad(result.toDoubles()) : std::nullopt;
    std::map<Register, double> fills;
    forEachInput(trace, op, [&](std::size_t, TensorId input) {
        const Register reg = trace.tensors[input].reg;
        const Array operand = trace.valueAt(input, record.start);
        if (reg && operand.hasValues() && isFloating(operand.dtype) && operand.numel() > 0) {
            const bool isAligned = position && operand.sizes == result.sizes;
            fills[reg] = sortOf(isAligned ? operand.at(*position) : likeliestElement(operand));
        }
    });
    return fills;
}

} // namespace retrograde::shrinking
