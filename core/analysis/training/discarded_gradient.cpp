#include "core/analysis/training/checks.h"

#include <algorithm>

namespace retrograde::training {
namespace {

/// What becomes of the calls from one place.
struct Site {
    std::int64_t calls = 0;
    std::int64_t used = 0;
    std::int64_t discarded = 0;
    const BackwardFate* first = nullptr;
    /// For each update that follows a discarded call, how many it misses.
    std::map<const UpdateFate*, std::int64_t> missed;
};

/// The next update of a leaf, be it without a gradient. Null if there is none.
const UpdateFate* nextUpdate(const Run& run, const Moment& after, LeafId leaf) {
    const std::vector<UpdateFate>& updates = run.lives.updates;
    const std::vector<OptimizerId>& holders = run.lives.leaves[leaf].holders;
    const auto later =
        std::ranges::partition_point(updates, [&](const UpdateFate& each) { return each.at.order < after.order; });
    const auto found = std::find_if(later, updates.end(), [&](const UpdateFate& each) {
        const Act& act = *each.at.act;
        return act.optimizer ? std::ranges::count(holders, act.optimizer) > 0
                             : std::ranges::binary_search(run.ledger.sets[act.leaves], leaf);
    });
    return found == updates.end() ? nullptr : &*found;
}

/// A forgotten accumulation loses the same number of calls each time. A program that picks its batches does not.
bool isRegular(const Site& site) {
    std::map<std::int64_t, std::int64_t> frequencies;
    std::int64_t commonest = 0;
    for (const auto& [update, count] : site.missed) {
        commonest = std::max(commonest, ++frequencies[count]);
    }
    return 4 * commonest >= 3 * std::max(std::ssize(site.missed), site.used - 1);
}

/// A hook can take what it wants from a backward call, as for a saliency map.
bool mayHaveHooks(const Run& run, const Moment& call) {
    const Trace& trace = run.trace;
    const auto isHook = [](const ActionRecord& action) { return action.opcode == Opcode::AddHook; };
    return !run.eventOf(call) || std::ranges::any_of(trace.actions, isHook);
}

bool isClearedAfter(const Run& run, const UpdateFate& update, const BackwardFate& discarded) {
    const std::vector<Act>& acts = run.ledger.actsOf(*update.at.row);
    return std::any_of(update.at.act, acts.data() + acts.size(), [&](const Act& act) {
        return act.kind == ActKind::Cleared && act.stack != discarded.clearing.stack() &&
               std::ranges::binary_search(run.ledger.sets[act.leaves], discarded.cleared);
    });
}

Finding explain(const Run& run, const Site& site) {
    const BackwardFate& first = *site.first;
    const auto& [update, missed] = *site.missed.begin();
    std::vector<LeafId> leaves;
    std::ranges::set_intersection(run.ledger.sets[first.at.act->leaves], run.ledger.sets[first.clearing.act->leaves],
                                  std::back_inserter(leaves));
    const bool starves = !update->hasNewGradient;
    const Message updater = run.describe(update->at.act->optimizer);

    LedgerStory story(run);
    story.concerns(leaves);
    story.say("the gradients from the backward call at {} are cleared at {} before anything has used them",
              run.place(first.at.stack()), run.place(first.clearing.stack()));
    story.tell(Role::Made, compose("backward gives gradients to {}", run.describe(leaves)), first.at);
    story.tell(Role::Cause, "they are cleared here, unused", first.clearing);
    if (starves) {
        story.tell(Role::Failed, compose("{} is left with no gradient", updater), update->at);
    } else if (site.used > 0) {
        story.tell(Role::Failed,
                   compose("{} gets the last of {} alone", updater,
                           counted(static_cast<std::size_t>(missed + 1), "backward call")),
                   update->at);
    } else {
        story.tell(Role::Failed, compose("{} gets nothing of that loss", updater), update->at);
    }
    story.recurs(first.clearing, site.discarded, site.calls, "backward call");
    const bool isClear = starves || (site.used > 0 ? isRegular(site) : !mayHaveHooks(run, first.at));
    return story.finishAs(isClear ? Severity::Warning : Severity::Note,
                          evidence::DiscardedGradient{run.names(leaves), first.at.stack(), first.clearing.stack(),
                                                      update->at.stack(), starves,
                                                      isClearedAfter(run, *update, first)});
}

} // namespace

std::vector<Finding> findDiscardedGradients(const Run& run) {
    std::map<StackId, Site> sites;
    std::set<LeafId> pastLastUpdate;
    for (const BackwardFate& call : run.lives.backwards) {
        Site& site = sites[call.at.stack()];
        ++site.calls;
        site.used += call.isUsed ? 1 : 0;
        if (!call.clearing.stack() || call.isUsed || call.isRead || !call.isFinite ||
            pastLastUpdate.contains(call.cleared)) {
            continue;
        }
        if (const UpdateFate* update = nextUpdate(run, call.clearing, call.cleared)) {
            site.first = site.discarded++ == 0 ? &call : site.first;
            ++site.missed[update];
        } else {
            pastLastUpdate.insert(call.cleared);
        }
    }
    std::vector<Finding> findings;
    for (const auto& [stack, site] : sites) {
        // Calls that all come before one update are a warm-up or a measurement.
        if (site.missed.size() >= 2 && 3 * site.discarded >= site.calls) {
            findings.push_back(explain(run, site));
        }
    }
    return findings;
}

} // namespace retrograde::training
