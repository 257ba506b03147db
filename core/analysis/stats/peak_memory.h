#pragma once

#include "core/trace/trace.h"

namespace retrograde::stats {

struct ModuleMemory {
    std::string module;
    /// What its own ops made, and that together with its children's.
    std::int64_t bytes = 0;
    std::int64_t totalBytes = 0;
};

/// The most memory that the kept iterations hold at once, without parameters and inputs.
struct PeakMemory {
    std::int64_t bytes = 0;
    EventId event;
    /// By `bytes`, largest first. Together with the three below, they add up to the peak.
    std::vector<ModuleMemory> byModule;
    std::int64_t outsideModules = 0;
    /// What backward made: gradients, and its temporaries.
    std::int64_t gradients = 0;
    /// What updates made: the optimizer's state, and its temporaries.
    std::int64_t updates = 0;
};

PeakMemory peakMemory(const Trace& trace);

} // namespace retrograde::stats
