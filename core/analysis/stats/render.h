#pragma once

#include "core/analysis/stats/stats.h"

#include <functional>

namespace retrograde::stats {

/// In block characters, on a log scale where it can be. A figure that hardly changes stays flat.
std::string sparkline(const Trend& trend);
/// "smallest", "not updated"...
const char* markName(Mark mark);
/// All of a line's, with commas between.
std::string marksText(const Line& line);

/// What `stats` prints. Without `listsAll`, a long table is folded down to its modules and what stands out.
std::string statsText(const Trace& trace, const Stats& stats, bool listsAll);

/// What `stats --json` prints, piece by piece, as a long run's would not fit in memory.
void writeStatsJson(const Stats& stats, const std::function<void(std::string_view)>& write);

} // namespace retrograde::stats
