#pragma once

#include "core/analysis/findings/finding.h"
#include "core/trace/trace.h"

namespace retrograde {

/// Says in which iteration a finding first happens, and how often. A detector that sets the iteration says so itself.
void addRecurrence(const Trace& trace, Finding& finding);

} // namespace retrograde
