#pragma once

// The faults that PyTorch does not report: it runs, but a gradient is wrong, lost or not finite, or
// graphs pile up. Each search gives one finding for each line to blame.

#include "core/analysis/findings/finding.h"
#include "core/autograd/options.h"
#include "core/trace/trace.h"

namespace retrograde {

/// Gradients and losses. If an exception follows from one, its finding names that failure.
std::vector<Finding> findNonFinite(const Trace& trace);

/// With `replays`, it also runs the program on the original values, to say how wrong the gradients are.
std::vector<Finding> findSilentMutations(const Trace& trace, const EngineOptions* replays);

std::vector<Finding> findDisconnectedParameters(const Trace& trace);

std::vector<Finding> findGraphLeaks(const Trace& trace);
std::vector<Finding> findIdleSums(const Trace& trace);
std::vector<Finding> findContextCycles(const Trace& trace);

std::vector<Finding> findZeroGradients(const Trace& trace);
std::vector<Finding> findDeadLossTerms(const Trace& trace);
std::vector<Finding> findStaleWeights(const Trace& trace);
std::vector<Finding> findAccidentalBroadcasts(const Trace& trace);
std::vector<Finding> findCompileMismatches(const Trace& trace);

/// A Function that cannot be checked gives a note that says why.
std::vector<Finding> findWrongGradients(const Trace& trace, const EngineOptions& options);

} // namespace retrograde
