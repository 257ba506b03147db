#pragma once

#include "core/trace/trace.h"

#include <QString>

namespace retrograde {

/// A part of the memory in use, with its own parts, largest first.
struct MemoryPart {
    QString label;
    /// A module's class, a line's code or a tensor's type.
    QString detail;
    std::int64_t bytes = 0;
    /// The largest that it holds.
    TensorId tensor;
    std::vector<MemoryPart> parts;
};

enum class MemoryGrouping : std::uint8_t { Module, Line };

/// What is alive just after an event, without parameters and inputs. Linear in the size of the run.
MemoryPart memoryPartsAt(const Trace& trace, EventId event, MemoryGrouping grouping);

} // namespace retrograde
