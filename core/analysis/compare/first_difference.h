#pragma once

// Finds the op or node at which two runs first give different values.

#include "core/analysis/compare/compare.h"

namespace retrograde {

/// A tensor just after an event.
struct Moment {
    TensorId tensor;
    EventId event;
};

using RunPair = std::array<const Trace*, 2>;

/// Pairs the ops of two runs by the values that they give, whatever their names.
std::array<std::vector<OpId>, 2> findCounterparts(const RunPair& runs, const Tolerance& tolerance,
                                                  const Progress* progress);

/// Walks back from two values that disagree, as far as ops have no counterpart.
std::optional<Parting> partingInForward(const RunPair& runs, const std::array<Moment, 2>& outputs,
                                        const std::array<std::vector<OpId>, 2>& counterparts,
                                        const Tolerance& tolerance);

/// Finds the first nodes that send a gradient which the other run never has, on the way to two leaves.
std::optional<Parting> partingInBackward(const RunPair& runs, const std::array<TensorId, 2>& leaves,
                                         const std::array<std::vector<OpId>, 2>& counterparts,
                                         const Tolerance& tolerance, const Progress* progress);

} // namespace retrograde
