#pragma once

// The cuts that PyTorch made, region by region.

#include "core/analysis/partition/partition.h"

#include <nlohmann/json_fwd.hpp>

namespace retrograde::partition {

/// One entry for each region that has a backward graph.
nlohmann::ordered_json regionsJson(const Trace& trace);
/// The graph breaks and recompilations.
nlohmann::ordered_json compilerNoticesJson(const Trace& trace);

/// Both, and the regions that stayed opaque, for a terminal. Empty if nothing was compiled.
std::string regionsText(const Trace& trace);

/// Where our own cut of a compiled graph saves other nodes than PyTorch's, and how to get it if it keeps less.
std::string differencesText(const Partition& real, const Partition& own);

} // namespace retrograde::partition
