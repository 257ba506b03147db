#pragma once

#include "core/trace/trace.h"

namespace retrograde {

/// The first NaN of a tensor, else its first infinity.
struct BadElement {
    std::int64_t position = -1;
    double value = 0;
    Shape sizes;

    explicit operator bool() const { return position >= 0; }
};

/// Empty without values.
BadElement firstBadElement(const Trace& trace, TensorId tensor, EventId event);

/// A tensor's element at the same place, if it has the same shape and the element is real.
std::optional<double> elementAt(const Trace& trace, TensorId tensor, EventId event, const BadElement& place);

} // namespace retrograde
