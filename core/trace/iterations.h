#pragma once

// The passes of the training loop. A recording says where each begins. In other inputs a new one begins when the
// program has jumped back between one backward call and the next, so a GAN's several calls are one iteration.

#include "core/trace/trace.h"

#include <string_view>

namespace retrograde {

/// Fills Trace::iterations, with one entry at least. Needs the trace's indexes and its program.
void fillIterations(Trace& trace);

/// "set-up", "forward"...
std::string_view phaseName(IterationPhase phase);

/// The entry of Trace::iterations that holds an event. None for one outside the loop.
IterationId iterationHolding(const Trace& trace, EventId event);
/// None outside the loop.
std::optional<IterationPhase> phaseAt(const Trace& trace, EventId event);
/// The entry for an iteration of the run. None if its ops were not kept.
IterationId keptIteration(const Trace& trace, std::int64_t number);
inline bool keepsOps(const Trace& trace, std::int64_t number) {
    return static_cast<bool>(keptIteration(trace, number));
}
/// In the whole run, kept or not.
std::int64_t iterationCount(const Trace& trace);

/// The number to show for an event. None during set-up, and in a run that has no loop.
std::optional<std::int64_t> iterationAt(const Trace& trace, EventId event);

} // namespace retrograde
