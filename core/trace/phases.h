#pragma once

#include "core/trace/trace.h"

namespace retrograde {

/// The first event that belongs to a step.
EventId startOf(const Trace& trace, const Step& step);

/// Divides each of Trace::iterations into its phases. `loopStart` ends the set-up, where the input says so.
void fillPhases(Trace& trace, EventId loopStart);

} // namespace retrograde
