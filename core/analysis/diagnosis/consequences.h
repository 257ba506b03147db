#pragma once

// One cause gives one finding.

#include "core/analysis/findings/finding.h"
#include "core/trace/trace.h"

namespace retrograde {

/// Appends the warnings that no other finding explains. One that names a failure takes the place of that failure's
/// own finding: the exception becomes the last step of its story, and makes it an error.
void addWarnings(const Trace& trace, std::vector<Finding> warnings, std::vector<Finding>& errors);

} // namespace retrograde
