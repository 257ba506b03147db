#pragma once

// Questions about the compiled regions of a run.

#include "core/program/compilation.h"
#include "core/trace/trace.h"

namespace retrograde {

/// Null for no Function, and for one that is no region.
const Region* regionOf(const Trace& trace, FunctionId function);
const Region* regionOf(const Trace& trace, NodeId node);
/// Empty for an op that is in no region's graphs.
RegionOp regionOpOf(const Trace& trace, OpId op);

/// The line whose derivative is the first to read a slot of a region. None for another slot.
StackId readerOf(const Trace& trace, SlotId slot);
/// What the region says of a slot of its node. Null for another slot.
const RegionSlot* regionSlotOf(const Trace& trace, SlotId slot);

} // namespace retrograde
