#pragma once

// How a backward call came to go through a graph that an earlier call had gone through.

#include "core/analysis/findings/story.h"

namespace retrograde::stories {

/// Where the failing call enters the old graph, on its way to the failure.
struct Bridge {
    /// None if the call starts in the old graph.
    NodeId newer;
    NodeId older;
    /// The result of `older` through which it does.
    TensorId tensor;
};

/// The last backward call before the failing one that went through the failing node.
CallId earlierPass(const Trace& trace, const Failure& failure);

Bridge findBridge(const Trace& trace, const Failure& failure, CallId earlier);

/// Whether two calls are passes of a loop through one line of the user's, reached from the same lines.
bool isRepeatedCall(const Trace& trace, CallId a, CallId b);

/// Adds the line at which a later iteration uses the old tensor.
void addCarry(const Trace& trace, const Bridge& bridge, Story& story);

} // namespace retrograde::stories
