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
    return found == values.end() ? BadElement() : BadElement{found - values.begin(), *found, array.sizes};
}

std::optional<double> elementAt(const Trace& trace, TensorId tensor, EventId event, const BadElement& place) {
    const Array array = tensor ? trace.valueAt(tensor, event) : Array();
    return place && array.hasValues() && array.sizes == place.sizes ? std::optional(array.at(place.position))
                                                                    : std::nullopt;
}

} // namespace retrograde
