#include "core/analysis/training/checks.h"

#include <algorithm>

namespace retrograde::training {
namespace {

/// A clearing between the two updates, which must then have been of other leaves.
Moment otherClearing(const Run& run, const Reuse& reuse) {
    for (const LedgerRow* row = reuse.used.row; row <= reuse.backward.row; ++row) {
        for (const Act& act : run.ledger.actsOf(*row)) {
            const std::vector<LeafId>& leaves = run.ledger.sets[act.leaves];
            const bool spares = std::ranges::none_of(leaves, [&](LeafId leaf) { return reuse.leaves.contains(leaf); });
            if (act.kind == ActKind::Cleared && act.stack && !leaves.empty() && spares) {
                return {row, &act};
            }
        }
    }
    return {};
}

Finding explain(const Run& run, const Reuse& reuse, std::int64_t calls) {
    const std::vector<LeafId> leaves(reuse.leaves.begin(), reuse.leaves.end());
    const OptimizerId optimizer = reuse.usedAgain.act->optimizer;
    LedgerStory story(run);
    story.concerns(leaves);
    story.say("the {} of {} {} not cleared after the update at {}, so backward adds to what that has already used",
              leaves.size() == 1 ? "gradient" : "gradients", run.describe(leaves), leaves.size() == 1 ? "is" : "are",
              run.place(reuse.used.stack()));
    story.tell(Role::Context,
               compose("{} uses the gradients, and leaves them in place", run.describe(reuse.used.act->optimizer)),
               reuse.used);
    story.tell(Role::Cause, "backward adds the next gradients to them", reuse.backward);
    story.tell(Role::Failed, compose("{} applies the old ones again", run.describe(optimizer)), reuse.usedAgain);
    story.note("one update applies the sum of as many as {}",
               counted(static_cast<std::size_t>(reuse.deepest), "backward call"));
    const Moment other = otherClearing(run, reuse);
    if (other) {
        story.note("the clearing at {} is of other parameters", run.place(other.stack()));
    }
    story.recurs(reuse.backward, reuse.count, calls, "backward call");
    return story.finish(evidence::StaleGradient{run.names(leaves), reuse.backward.stack(), reuse.used.stack(),
                                                static_cast<bool>(optimizer), other.stack()});
}

} // namespace

std::vector<Finding> findStaleGradients(const Run& run) {
    std::vector<Finding> findings;
    for (const auto& [stack, reuse] : run.lives.reuses) {
        const auto calls =
            std::ranges::count(run.lives.backwards, stack, [](const BackwardFate& call) { return call.at.stack(); });
        // Once, among many calls, is what a change from one stage of training to the next leaves behind.
        if (reuse.count >= 2 ||
            (calls == 2 && reuse.used.row->isInLoop && reuse.used.stack() == reuse.usedAgain.stack())) {
            findings.push_back(explain(run, reuse, calls));
        }
    }
    return findings;
}

} // namespace retrograde::training
