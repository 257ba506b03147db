#pragma once

// PyTorch's prices and bans. docs/partition.md states them in words.

#include "core/analysis/partition/partition.h"

namespace retrograde::partition {

/// Each level drops some bans of the one before, and so saves less and recomputes more.
enum class Strictness : std::uint8_t {
    Full,
    /// Without the bans that are about fusion.
    IgnoringFusion,
    /// Also allows every op that is neither heavy nor random.
    HeavyOnly,
};

std::vector<std::int64_t> pricesOf(const JointGraph& graph);
/// Inputs and random and opaque ops are banned at every level.
std::vector<Ban> bansOf(const JointGraph& graph, Strictness strictness);
/// Those bans alone.
Ban permanentBan(const JointNode& node);

} // namespace retrograde::partition
