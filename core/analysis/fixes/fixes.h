#pragma once

#include "core/analysis/diagnosis/diagnose.h"

namespace retrograde {

/// Gives each error and warning of `findings`, which are those of `trace`, its fixes, the best first.
///
/// A model file is patched and run again, which verifies the patch. Any other program is edited and replayed, which
/// only ranks its patches: see verification.h. The trials of one call share a fixed amount of work, so a huge run gets
/// its fixes untried, and each says so. Throws Cancelled.
void proposeFixes(const Trace& trace, std::vector<Finding>& findings, const AnalysisOptions& options = {});

} // namespace retrograde
