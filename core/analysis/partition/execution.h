#pragma once

#include "core/analysis/partition/partition.h"

namespace retrograde::partition {

struct Execution {
    /// A run of the two graphs as one custom Function, `Compiled`, on the sources of the eager run. Its saved
    /// tensors are the cut, each tensor has its node's name, and its steps include the recomputation.
    TracePtr trace;
    /// Unknown if the eager run lacks the values to tell.
    std::optional<bool> gradientsMatch;
    /// The largest difference from an eager gradient, relative to that gradient's largest element.
    double gradientError = 0;
};

/// Runs a valid partition in the engine. Random and opaque ops give what they gave in the eager run.
/// Throws Refusal or Cancelled, and std::invalid_argument for an invalid partition.
Execution execute(const Partition& partition, const EngineOptions& options = {});
/// The same for a caller that needs only the verdict, which takes less time and memory.
std::optional<bool> gradientsMatch(const Partition& partition, EngineOptions options = {});

} // namespace retrograde::partition
