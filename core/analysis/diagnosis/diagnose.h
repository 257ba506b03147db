#pragma once

#include "core/analysis/findings/finding.h"
#include "core/autograd/options.h"
#include "core/trace/trace.h"

namespace retrograde {

struct AnalysisOptions {
    /// Those of the run. Replays use its seed, limits and cancel flag.
    EngineOptions engine;
    /// Compare each custom backward with the derivative of its forward.
    bool gradcheck = false;
    /// Replay the run to say how wrong a gradient is. The findings are the same without, less their figures.
    bool measure = true;
    /// Warnings of these kinds become notes.
    std::vector<FindingKind> ignored;
};

/// Errors, then warnings, then notes, each in the order of the run. They have no fixes yet.
/// Linear in the size of the run. Throws Cancelled.
std::vector<Finding> diagnose(const Trace& trace, const AnalysisOptions& options = {});

/// Whether there is an error or a warning.
bool hasProblems(const std::vector<Finding>& findings);

} // namespace retrograde
