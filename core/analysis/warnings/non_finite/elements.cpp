#include "core/analysis/warnings/non_finite/elements.h"

#include <algorithm>
#include <cmath>

namespace retrograde {

BadElement firstBadElement(const Trace& trace, TensorId tensor, EventId event) {
    const Array array = tensor ? trace.valueAt(tensor, event) : Array();
    if (!array.hasValues()) {
        return {};
    }
    const std::vector<double> values = array.toDoubles();
    auto found = std::find_if(values.begin(), values.end(), [](double value) { return std::isnan(value); });
    if (found == values.end()) {
        found = std::find_if(values.begin(), values.end(), [](double value) { return std::isinf(value); });
    }
    const std::int64_t parts = isComplex(array.dtype) ? 2 : 1;
    return found == values.end() ? BadElement() : BadElement{(found - values.begin()) / parts, *found, array.sizes};
}

std::optional<double> elementAt(const Trace& trace, TensorId tensor, EventId event, const BadElement& place) {
    const Array array = tensor ? trace.valueAt(tensor, event) : Array();
    if (!place || !array.hasValues() || array.sizes != place.sizes) {
        return std::nullopt;
    }
    const std::complex<double> element = array.complexAt(place.position);
    return element.imag() == 0 ? std::optional(element.real()) : std::nullopt;
}

} // namespace retrograde
