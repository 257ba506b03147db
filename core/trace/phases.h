#pragma once

#include "core/trace/trace.h"

namespace retrograde {

/// Divides each of Trace::iterations into its phases. `loopStart` ends the set-up, where the input says so.
void fillPhases(Trace& trace, EventId loopStart);

} // namespace retrograde
