#pragma once

// Judges the run of a patched program under PyTorch against the run that had the fault.

#include "core/analysis/fixes/changes.h"

#include <span>

namespace retrograde::fixes {

struct CheckedRun {
    TracePtr trace;
    std::vector<Finding> findings;
};

/// How many iterations a patched program must run for the finding to show again, if it is still there.
std::int64_t iterationsToTry(const Trace& trace, const Finding& finding);

/// Whether it came late, and so may come only with some of the data.
bool dependsOnValues(const Finding& finding);

struct Judgement {
    /// A sentence on why the patch is not verified. Empty if it is.
    Message objection;
    /// A fault in code that the patch has not touched, which the first one hid. It may be fixed in turn.
    const CheckedRun* laidBareIn = nullptr;
    const Finding* laidBare = nullptr;
};

/// `trial` has a run for each process that trained. `failed` is whether the patched program's exit status says so.
Judgement judgeTrial(const CheckedRun& original, const Finding& target, const Changes& changes,
                     std::span<const CheckedRun> trial, bool failed);

/// Whether the two runs start with different losses. They must have started from the same random numbers.
bool changesFirstLoss(const Trace& original, const Trace& trial);

} // namespace retrograde::fixes
