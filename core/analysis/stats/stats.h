#pragma once

// The loss, the gradients and the memory of a run, summed up by module and parameter.

#include "core/analysis/stats/peak_memory.h"
#include "core/trace/ledger.h"

namespace retrograde::stats {

/// A figure over the run, in equal stretches of iterations. Each is a median, or a non-finite number if it has one.
using Trend = std::vector<std::optional<double>>;

/// What makes a line stand out.
enum class Mark : std::uint8_t { NonFinite, NoGradient, Zero, Smallest, Largest, Growing, NotUpdated };

/// A module, or a parameter.
struct Line {
    std::string path;
    /// The part of the path that its parent lacks.
    std::string label;
    int depth = 0;
    bool isParameter = false;
    std::vector<LeafId> leaves;
    std::int64_t elements = 0;
    // Medians over the run. The gradient is without a scaler's factor.
    std::optional<double> gradNorm;
    std::optional<double> weightNorm;
    std::optional<double> updateRatio;
    std::optional<double> zeros;
    Trend trend;
    /// The gradient at the end of the run, over that at its start.
    std::optional<double> growth;
    /// A module has those that hold for all of its parameters.
    std::vector<Mark> marks;
};

struct Stats {
    std::shared_ptr<const Ledger> ledger;
    /// The passes of the loop; in a run without one, the rows that it has.
    std::vector<const LedgerRow*> rows;
    /// Each module is followed by what it holds, in the order in which the program made them.
    std::vector<Line> lines;
    /// All parameters as one.
    Line whole;
    Trend loss;
    PeakMemory memory;
    /// Null for a lone process. All else is of its own rank.
    std::shared_ptr<const Job> job;
};

Stats statsOf(const Trace& trace);

/// Whether a run has several iterations, or a backward through modules. With neither there is little to sum up.
bool isTraining(const Trace& trace);

/// The name under which a leaf is listed, which is never empty.
std::string listedName(const Ledger& ledger, LeafId leaf);

} // namespace retrograde::stats
