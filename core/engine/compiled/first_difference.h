#pragma once

#include "core/engine/compiled/exact_runs.h"

namespace retrograde::referee {

/// The op of the two halves at which one of their results starts to go wrong, given the fingerprints of a run that is
/// right. None if no op makes that result.
InstructionId firstDifference(const Givens& givens, const Outcome& halves, Key wrong, std::vector<Fingerprint> right);

} // namespace retrograde::referee
