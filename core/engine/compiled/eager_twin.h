#pragma once

#include "core/autograd/options.h"
#include "core/trace/trace.h"

namespace retrograde {

/// What a run would have been without torch.compile. Replays it with the source ops of each region in the place of its
/// graphs. A region whose source was not recorded stays compiled. Null if that is all of them, or if the replay is
/// refused. Throws Cancelled.
TracePtr eagerTwinOf(const Trace& trace, const EngineOptions& options);

} // namespace retrograde
