#pragma once

// The parts of a report that take further runs of the program. Each throws Cancelled.

#include "core/analysis/partition/partition.h"
#include "views/report/export.h"

namespace retrograde::report {

/// A short script with the same first error and none of the run's values; nothing if there is none.
std::optional<std::string> reproOf(const Trace& trace, const std::vector<Finding>& findings, const Options& options);

/// The min-cut partition of the last backward call.
struct TriedPartition {
    std::optional<partition::Partition> cut;
    /// Unknown without values, and for an invalid cut.
    std::optional<bool> gradientsMatch;
    /// Why there is no cut, or why it is invalid.
    Message objection;
};

TriedPartition partitionOf(const TracePtr& trace, const Options& options);

} // namespace retrograde::report
