#pragma once

#include "core/trace/trace.h"

namespace retrograde::stats {

// Every figure here leaves out parameters and inputs.

struct MemoryLevel {
    EventId since;
    std::int64_t bytes = 0;
};

/// The memory in use after each change, in order.
std::vector<MemoryLevel> memoryLevels(const Trace& trace);

enum class Use : std::uint8_t {
    Result,   ///< Of forward.
    Gradient, ///< Or a temporary of backward.
    Update,   ///< The optimizer's state, or its temporary.
};

struct HeldStorage {
    StorageId storage;
    Use use = Use::Result;
    /// Of the op that made it.
    StackId stack;
};

/// What is alive just after an event.
std::vector<HeldStorage> heldAt(const Trace& trace, EventId event);

struct ModuleMemory {
    std::string module;
    /// What its own ops made, and that together with its children's.
    std::int64_t bytes = 0;
    std::int64_t totalBytes = 0;
};

/// The most memory that the kept iterations hold at once.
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
