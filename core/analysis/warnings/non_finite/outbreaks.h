#pragma once

// Where a NaN or an infinity does harm, and what the program does about it.

#include "core/analysis/warnings/non_finite/origin.h"
#include "core/trace/ledger.h"

namespace retrograde {

/// A non-finite number that reached a leaf's gradient, a result of `grad`, or a loss.
struct Arrival {
    /// None for a loss.
    TensorId leaf;
    TensorId value;
    /// None for a loss that backward was not called on.
    CallId call;
    NodeId node;
    EventId event;
};

/// In the order of the run. A loss counts only where no gradient of its call does, and nothing counts once an update
/// has spoilt the weights: what follows only shows the damage.
std::vector<Arrival> arrivalsOf(const Trace& trace, const BirthFinder& finder);

/// The non-finite tensor that an exception is about: one that the failing op was given, or that a guard had just
/// tested.
std::optional<Arrival> nonFiniteBehind(const Trace& trace, const BirthFinder& finder, const Failure& failure);

/// What the training loop does with the iterations that are not finite.
class Handling {
public:
    explicit Handling(const Trace& trace);

    struct Fate {
        /// No update uses the gradients, in a run that does update.
        bool isSkipped = false;
        bool isScaled = false;
        /// How many iterations are skipped from this one on, if the run never recovers. Else 0.
        std::size_t skippedToTheEnd = 0;
    };

    Fate fateOf(std::optional<std::int64_t> iteration) const;
    const Ledger& ledger() const { return *ledger_; }
    const std::vector<NonFiniteIteration>& incidents() const { return incidents_; }

private:
    const NonFiniteIteration* incidentIn(std::int64_t iteration) const;

    std::shared_ptr<const Ledger> ledger_;
    std::vector<NonFiniteIteration> incidents_;
    std::optional<std::int64_t> lastUpdate_;
    bool hasScaler_ = false;
};

} // namespace retrograde
