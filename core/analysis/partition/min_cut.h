#pragma once

#include "core/analysis/partition/joint_graph.h"

namespace retrograde::partition {

/// One node's part in the flow network: an entry and an exit, joined by an edge that carries the price of
/// saving it. The exit has an edge of unlimited capacity to the entry of each user.
struct Terms {
    static constexpr std::int64_t kNever = -1;
    /// Dearer than any cut without such a node.
    static constexpr std::int64_t kLastResort = -2;

    std::int64_t price = kNever;
    /// It may not run in backward: the source feeds its entry.
    bool staysInForward = false;
    /// It may not be saved: its entry feeds the sink.
    bool runsInBackward = false;
    /// Backward needs the value itself: its exit feeds the sink.
    bool reachesBackward = false;
};

/// For each node, whether the cheapest cut saves it. Among equal cuts, the one nearest to backward wins.
/// Every path from the source to the sink must pass a node whose price is not kNever.
std::vector<bool> minimumCut(const JointGraph& graph, const std::vector<Terms>& terms);

} // namespace retrograde::partition
