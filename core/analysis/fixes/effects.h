#pragma once

// What a fix changes besides the finding, measured by comparing two runs.

#include "core/trace/trace.h"

namespace retrograde::fixes {

/// Whether the edited run makes every backward call that the original made.
bool keepsBackwardCalls(const Trace& original, const Trace& edited);

/// A forward value that a fix changes.
struct ChangedValue {
    bool isLoss = false;
    /// The variable, if it is not the loss.
    std::string name;
};

/// The first value that differs between two runs as they enter their first backward call at or after `from`, an event
/// of `original`; later ones depend on the gradient that was at fault.
std::optional<ChangedValue> changedForwardValue(const Trace& original, EventId from, const Trace& edited);

/// The distance between the leaves' last gradients, over their size in `reference`. Nothing without values.
std::optional<double> gradientDistance(const Trace& reference, const Trace& other);

} // namespace retrograde::fixes
