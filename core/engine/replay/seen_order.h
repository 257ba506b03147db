#pragma once

#include "core/autograd/calls.h"
#include "core/engine/replay/links.h"

namespace retrograde {

/// Runs the nodes of a backward call in the order in which PyTorch's threads started them, as far as the graph allows.
/// The trace must outlive it.
NodePriority inSeenOrder(const ObservedBackward& seen, const Links& links, const Trace& trace);

} // namespace retrograde
