#pragma once

#include "core/analysis/stats/stats.h"

#include <functional>

namespace retrograde::stats {

/// What `stats` prints. Without `listsAll`, a long table is folded down to its modules and what stands out.
std::string statsText(const Trace& trace, const Stats& stats, bool listsAll);

/// What `stats --json` prints, piece by piece, as a long run's would not fit in memory.
void writeStatsJson(const Stats& stats, const std::function<void(std::string_view)>& write);

} // namespace retrograde::stats
