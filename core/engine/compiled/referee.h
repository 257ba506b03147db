#pragma once

#include "core/autograd/options.h"
#include "core/trace/trace.h"

namespace retrograde {

/// Compares one call of each compiled region with its source ops, in float64. Fills in Trace::mismatches, and adds a
/// gap for each region that cannot be compared. Throws Cancelled.
void checkRegions(Trace& trace, const EngineOptions& options);

} // namespace retrograde
