#pragma once

#include "core/autograd/options.h"
#include "core/trace/trace.h"

#include <optional>

namespace retrograde {

/// A value that changed, unnoticed, between forward and the derivative that read it.
struct Mutation {
    /// As forward had it, and as backward read it.
    TensorId kept;
    TensorId read;
    EventId keptAt;
    EventId readAt;
    /// None if the tensor was kept on `ctx` or read by a recomputation.
    SlotId slot;
    RunId run;
    /// The op that read it, if it was not in a slot.
    OpId reader;
    /// One of these changed it: a write, or `.data = ...`.
    WriteId write;
    ActionId swap;
};

/// In the order of the nodes that read them.
std::vector<Mutation> findMutations(const Trace& trace);

/// The leaf gradient of a backward call that is furthest from the right one.
struct GradientError {
    TensorId leaf;
    /// The norm of the difference over the norm of the right gradient; infinite if that is zero.
    double relative = 0;
    /// The element that is furthest off.
    std::int64_t position = 0;
    double actual = 0;
    double right = 0;
    /// How many leaves have a wrong gradient, and how many got one at all.
    std::size_t wrongLeaves = 0;
    std::size_t leaves = 0;
};

/// Runs the program again with a private copy of each mutated value, all of one outermost call.
/// Nothing if there are no values, or if the program cannot be edited that way.
std::optional<GradientError> measureMutations(const Trace& trace, const std::vector<Mutation>& mutations,
                                              const EngineOptions& options);

} // namespace retrograde
