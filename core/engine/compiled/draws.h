#pragma once

#include "core/program/compilation.h"

#include <unordered_map>

namespace retrograde {

/// For each random op of `graph`, which is the region's source or its joint graph, a result with which it does as the
/// compiled call did. Inductor has a random stream of its own, so this goes by what the call saved, such as its dropout
/// masks. An op of which that says nothing gets a shape alone.
std::unordered_map<const GraphOp*, Array> drawsFor(const CompiledGraph& graph, const Region& region,
                                                   const RegionCall& call);

} // namespace retrograde
