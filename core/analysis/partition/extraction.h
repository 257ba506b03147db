#pragma once

#include "core/analysis/partition/partition.h"

namespace retrograde::partition {

/// What the backward graph may do about a value that it needs.
enum class Access : std::uint8_t { Computes, Receives, Lacks };

/// Fills in the fates, the two graphs, the figures and the fault of a partition whose bans and prices are set.
void extract(Partition& partition, const std::vector<Access>& access);

/// The pin that holds for a node: its own, its tuple's, or for a tuple a Recomputed pin on an element.
std::optional<Pin> pinOf(const JointGraph& graph, const Options& options, JointId node);

/// The finding for a fault whose other fields are set.
Finding describeFault(const Partition& partition, const Fault& fault);

} // namespace retrograde::partition
