#pragma once

#include "core/analysis/findings/story.h"
#include "core/analysis/training/life.h"

namespace retrograde::training {

struct Run {
    const Trace& trace;
    const Ledger& ledger;
    Lives lives;

    /// For sentences: "`model.head.weight` and `model.head.bias`".
    Message describe(std::span<const LeafId> leaves) const;
    /// "`Adam`", or "the update" for one by hand.
    Message describe(OptimizerId optimizer) const;
    Message place(StackId stack) const { return describePlace(trace, stack); }
    std::vector<std::string> names(std::span<const LeafId> leaves) const;
    /// Where it was built. None for none.
    StackId madeAt(OptimizerId optimizer) const { return optimizer ? ledger.optimizers[optimizer].madeAt : StackId(); }
    /// The first step on an act's line, in its iteration or else in the next one whose ops were kept. None if there
    /// is no such step from `from` on.
    EventId eventOf(const Moment& moment, EventId from = EventId(0)) const;
};

/// A story whose steps come from the ledger. They are added in the order of the run.
class LedgerStory : public Story {
public:
    explicit LedgerStory(const Run& run) : Story(run.trace), run_(run) {}

    /// A cause is blamed, gives the finding its iteration, and is where the window opens.
    void tell(Role role, Message label, const Moment& moment);
    /// The same for a line of the set-up.
    void tell(Role role, Message label, StackId stack);
    /// Lets the views show the first of the leaves.
    void concerns(std::span<const LeafId> leaves);
    /// Adds the sentence that says when it first happens, and how often.
    void recurs(const Moment& first, std::int64_t count, std::int64_t total, std::string_view noun);
    Finding finishAs(Severity severity, Evidence evidence);

private:
    void place(Role role, Message label, StackId stack, EventId event);

    const Run& run_;
    EventId cursor_{0};
};

// One for each kind of finding.
std::vector<Finding> findUnsteppedParameters(const Run& run);
std::vector<Finding> findDiscardedGradients(const Run& run);
std::vector<Finding> findStaleGradients(const Run& run);
std::vector<Finding> findMissingBackward(const Run& run);
std::vector<Finding> findMisplacedClips(const Run& run);
std::vector<Finding> findLostUpdates(const Run& run);
std::vector<Finding> findDivergence(const Run& run);
std::vector<Finding> findNonFiniteUpdate(const Run& run);

} // namespace retrograde::training
