#pragma once

#include "core/analysis/partition/partition.h"

#include <nlohmann/json_fwd.hpp>

namespace retrograde::partition {

/// The object that `partition --json` prints. `gradientsMatch` comes from execute().
nlohmann::ordered_json summaryJson(const Partition& partition, std::optional<bool> gradientsMatch);

/// What `partition` prints: the figures, the saved and recomputed nodes, and the peaks. Without the fault.
std::string summaryText(const Partition& partition, std::optional<bool> gradientsMatch, bool listsAll = false);

} // namespace retrograde::partition
