#pragma once

#include "core/analysis/findings/finding.h"
#include "core/trace/trace.h"

namespace retrograde {

/// Turns a warning into a note if its kind is ignored, or if the line that it blames ends in `# retrograde: ignore`
/// or `# retrograde: ignore[kind, ...]`. An error cannot be accepted, since PyTorch does not accept it.
void acceptIfAsked(const Trace& trace, const std::vector<FindingKind>& ignored, Finding& finding);

} // namespace retrograde
