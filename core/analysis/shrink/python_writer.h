#pragma once

#include "core/analysis/shrink/sketch.h"
#include "core/trace/trace.h"

namespace retrograde::shrinking {

struct Script {
    std::string text;
    int statements = 0;
    /// Counted from 1; 0 if the script has no such line.
    int culpritLine = 0;
    int failingLine = 0;
};

/// `trace` is the original run, whose lines the comments cite unless the script is anonymous.
Script writePython(const Sketch& sketch, const Trace& trace, bool anonymous);

} // namespace retrograde::shrinking
