#pragma once

#include "core/analysis/findings/finding.h"
#include "core/trace/trace.h"

namespace retrograde {

/// The story of one failure. One that the program caught is a note.
Finding explainFailure(const Trace& trace, FailureId failure);

/// One finding for each cause of the run's failures, in the order of the run, with the races among them.
std::vector<Finding> explainFailures(const Trace& trace);

} // namespace retrograde
