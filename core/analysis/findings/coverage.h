#pragma once

#include "core/analysis/findings/message.h"
#include "core/trace/trace.h"

namespace retrograde {

/// What a verdict does not speak of. It is shown wherever the verdict is.
struct Coverage {
    struct Gap {
        /// Says what was not examined, and where.
        Message sentence;
        /// None if it is at no one place.
        StackId stack;
    };

    std::vector<Gap> gaps;

    bool complete() const { return gaps.empty(); }
};

/// Cheap: it words what the trace already lists.
Coverage coverageOf(const Trace& trace);

} // namespace retrograde
