#pragma once

// A finding may be made in one run and shown with another that has the same sources: a compiled run's eager twin, or
// another rank.

#include "core/analysis/findings/finding.h"
#include "core/trace/trace.h"

namespace retrograde {

/// A finding where it was made, among the others of that run.
struct Original {
    TracePtr trace;
    std::shared_ptr<const std::vector<Finding>> findings;
    std::size_t position = 0;

    const Finding& finding() const { return (*findings)[position]; }
};

/// It keeps its words and its lines, and points at no step, node or tensor.
Finding retell(const Original& original);

/// Points a retold finding at the steps of a run that are at its lines.
void anchor(const Trace& trace, Finding& finding);

} // namespace retrograde
