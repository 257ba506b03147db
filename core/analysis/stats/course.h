#pragma once

// A whole run at a size that can be drawn: its iterations fall into a few hundred columns.

#include "core/analysis/findings/finding.h"
#include "core/analysis/stats/stats.h"

namespace retrograde::stats {

/// Consecutive iterations.
struct Stretch {
    std::int64_t first = 0;
    std::int64_t last = 0;
    /// Of the finite losses.
    std::optional<double> leastLoss;
    std::optional<double> meanLoss;
    std::optional<double> greatestLoss;
};

/// A module that holds parameters itself, or a parameter outside modules.
struct Layer {
    std::string path;
    /// One for each stretch: the geometric mean of its gradient's norm, or a non-finite norm if it had one.
    std::vector<std::optional<float>> norms;
};

struct Incident {
    enum class Kind : std::uint8_t { SkippedUpdate, NonFinite, Finding };

    Kind kind = Kind::Finding;
    std::int64_t iteration = 0;
    /// By position.
    int finding = -1;
};

struct Course {
    std::vector<Stretch> stretches;
    /// In the order in which the program made them.
    std::vector<Layer> layers;
    /// The median of the norms that are finite and not zero. 0 if there is none.
    double typicalNorm = 0;
    /// At most one of each kind in a stretch, apart from findings. The gravest come last.
    std::vector<Incident> incidents;

    /// The nearest, for an iteration outside them all. There must be one.
    std::size_t stretchOf(std::int64_t iteration) const;
};

/// Linear in the size of the ledger.
Course courseOf(const Stats& stats, const std::vector<Finding>& findings, std::size_t mostStretches);

} // namespace retrograde::stats
