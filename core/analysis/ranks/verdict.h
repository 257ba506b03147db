#pragma once

#include "core/analysis/findings/finding.h"
#include "core/trace/trace.h"

#include <functional>

namespace retrograde::ranks {

/// The findings of all the runs of a trace's job as one list, with the faults that lie between them. A fault that
/// several ranks have is told once, and what only follows from another rank's is part of that one's story.
std::vector<Finding> judgeJob(const Trace& trace, const std::function<std::vector<Finding>(const Trace&)>& diagnoseRun);

} // namespace retrograde::ranks
