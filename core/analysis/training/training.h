#pragma once

// Breaks in a gradient's life after backward. They are found in the ledger, so in every iteration of a run.

#include "core/analysis/findings/finding.h"
#include "core/trace/trace.h"

namespace retrograde {

std::vector<Finding> findTrainingFaults(const Trace& trace);

/// Whether one finding is only a consequence of another, where at least one of them comes from the above.
bool supersedes(const Finding& cause, const Finding& effect);

} // namespace retrograde
