#pragma once

#include "core/analysis/diagnosis/diagnose.h"

namespace retrograde {

/// Gives each error and warning of `findings`, which are those of `trace`, its fixes, the best first.
///
/// Every fix that can be expressed is tried: a model file is patched and run again, and any other program is edited
/// and replayed. The trials of one call share a fixed amount of work, so a huge run gets its fixes untried, and each
/// says so. Throws Cancelled.
void proposeFixes(const Trace& trace, std::vector<Finding>& findings, const AnalysisOptions& options = {});

} // namespace retrograde
