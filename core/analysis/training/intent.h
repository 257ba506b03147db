#pragma once

// A leaf that gets gradients and is never updated may be a backbone that is kept fixed on purpose. This looks for
// evidence that it was meant to train.

#include "core/analysis/training/checks.h"

namespace retrograde::training {

struct Intent {
    evidence::UnsteppedParameter::Reason reason{};
    /// The one that should update it. None where the updates are by hand.
    OptimizerId optimizer;
    /// The evidence is weak, and allows no more than a note.
    bool isUnclear = false;

    auto operator<=>(const Intent&) const = default;
};

/// For each such leaf of which there is anything to say.
std::map<LeafId, Intent> intentsOfUnstepped(const Run& run);

/// The leaves of an optimizer that get no gradient from a moment on.
std::vector<LeafId> orphansOf(const Run& run, OptimizerId optimizer, const Moment& since);

} // namespace retrograde::training
