#include "core/analysis/training/intent.h"

#include <algorithm>

namespace retrograde::training {
namespace {

using Reason = evidence::UnsteppedParameter::Reason;

/// What an optimizer does over the run.
struct Conduct {
    /// The order of each of its steps.
    std::vector<std::size_t> steps;
    Moment lastStepWithGradient;
    bool clears = false;
    /// Some of its leaves are trained, if not by it.
    bool holdsTrained = false;
    std::set<std::string> roots;
};

/// "model.branches" for "model.branches[0].weight", and the part up to the end of the subscript.
std::pair<std::string_view, std::string_view> containerOf(std::string_view name) {
    return {name.substr(0, name.rfind('[')), name.substr(0, name.rfind(']'))};
}

class Judge {
public:
    explicit Judge(const Run& run) : run_(run), ledger_(run.ledger) {
        conducts_.resize(ledger_.optimizers.size());
        for (const UpdateFate& update : run.lives.updates) {
            if (const OptimizerId optimizer = update.at.act->optimizer) {
                Conduct& conduct = conducts_[optimizer];
                conduct.steps.push_back(update.at.order);
                conduct.lastStepWithGradient = update.hasNewGradient ? update.at : conduct.lastStepWithGradient;
            }
        }
        for (const LeafLife& life : run.lives.leaves) {
            const LedgerLeaf& leaf = ledger_.leaves[run.lives.leaves.idOf(life)];
            for (const OptimizerId holder : life.holders) {
                conducts_[holder].holdsTrained = conducts_[holder].holdsTrained || life.isTrained();
                conducts_[holder].clears =
                    conducts_[holder].clears || (life.firstClearing && life.firstClearing.act->optimizer == holder);
                conducts_[holder].roots.insert(leaf.root);
            }
            readsInputs_ = readsInputs_ || (life.holders.empty() && life.reads > 0);
        }
        for (const LedgerRow& row : ledger_.rows) {
            for (std::size_t i = 0; i < row.measures.size() && measured_.size() < ledger_.leaves.size(); ++i) {
                if (Measure::has(row.measures[i].change)) {
                    measured_.insert(ledger_.sets[row.measured][i]);
                }
            }
        }
    }

    std::optional<Intent> intentOf(LeafId id) const {
        const LeafLife& life = run_.lives.leaves[id];
        const bool isKnownToRest = ledger_.isDerived || measured_.contains(id) || life.isRenewed;
        // A checkpoint that is loaded now and then is no training.
        if (life.gradients < 2 || life.isTrained() || 10 * life.writes > life.gradients || life.isTaken ||
            !isKnownToRest) {
            return std::nullopt;
        }
        if (!life.holders.empty()) {
            return ofHeld(life);
        }
        std::optional<Intent> best;
        for (const Conduct& conduct : conducts_) {
            const auto next = std::ranges::upper_bound(conduct.steps, life.firstGradient.order);
            const bool stepsMeanwhile = next != conduct.steps.end() && *next < life.lastGradient.order;
            if (stepsMeanwhile) {
                const std::optional<Intent> intent = against(id, conducts_.idOf(conduct));
                best = intent && (!best || (best->isUnclear && !intent->isUnclear)) ? intent : best;
            }
        }
        return best ? best : besideUpdatesByHand(id);
    }

private:
    std::optional<Intent> ofHeld(const LeafLife& life) const {
        const OptimizerId holder = life.holders.back();
        const bool isIdle = std::ranges::none_of(life.holders, [&](OptimizerId each) {
            return !conducts_[each].steps.empty() || conducts_[each].holdsTrained;
        });
        // A run that fails may not have got to its first step.
        const bool isCutShort = life.clearings == 0 && run_.trace.fatalFailure();
        if (!isIdle || life.gradients < 3 || isCutShort) {
            return std::nullopt;
        }
        // An attack, or a study of the gradients, may build an optimizer only to load a checkpoint.
        return Intent{Reason::IdleOptimizer, holder, readsInputs_ || (life.reads > 0 && !conducts_[holder].clears)};
    }

    /// For a leaf that an optimizer leaves out, while it steps.
    std::optional<Intent> against(LeafId id, OptimizerId optimizer) const {
        const LedgerLeaf& leaf = ledger_.leaves[id];
        const LeafLife& life = run_.lives.leaves[id];
        const bool sharesModel = !leaf.root.empty() && conducts_[optimizer].roots.contains(leaf.root);
        if (sharesModel && leaf.attachment == Attachment::PlainContainer) {
            return Intent{Reason::PlainContainer, optimizer, isHiddenOnPurpose(leaf)};
        }
        if (sharesModel && leaf.attachment == Attachment::ConvertedCopy) {
            return Intent{Reason::ConvertedCopy, optimizer};
        }
        if (life.isRenewed) {
            const bool isNewLayer = leaf.isParameter && life.reads == 0 && !leaf.isCopy && isMadeInForward(leaf);
            return isNewLayer ? std::optional(Intent{Reason::MadeInForward, optimizer}) : std::nullopt;
        }
        if (!leaf.isParameter) {
            const bool isWeight =
                sharesModel && leaf.attachment == Attachment::PlainTensor && life.reads == 0 && !mayBeInputOfGrad(leaf);
            return isWeight ? std::optional(Intent{Reason::PlainTensor, optimizer}) : std::nullopt;
        }
        const std::int64_t built = ledger_.optimizers[optimizer].born;
        const bool isLater = built > 0 && leaf.born > built;
        // A copy beside an original that trains is a target network or a teacher.
        if (isLater && ((sharesModel && !leaf.isCopy) || replacesOrphan(id, optimizer))) {
            return Intent{Reason::MadeAfterOptimizer, optimizer};
        }
        if (isStarved(optimizer, life) && replacesOrphan(id, optimizer)) {
            return Intent{Reason::OtherModel, optimizer};
        }
        return life.writes == 0 ? std::optional(Intent{Reason::LeftOut, optimizer, true}) : std::nullopt;
    }

    std::optional<Intent> besideUpdatesByHand(LeafId id) const {
        const LeafLife& life = run_.lives.leaves[id];
        const LedgerLeaf& leaf = ledger_.leaves[id];
        if (life.reads > 0 || life.writes > 0 || life.isRenewed || mayBeInputOfGrad(leaf)) {
            return std::nullopt;
        }
        const bool hasTrainedPeer = std::ranges::any_of(ledger_.sets[life.firstGradient.act->leaves], [&](LeafId peer) {
            return run_.lives.leaves[peer].updatesByHand >= 2 && ledger_.leaves[peer].isParameter == leaf.isParameter;
        });
        return hasTrainedPeer ? std::optional(Intent{Reason::LeftOut, {}, true}) : std::nullopt;
    }

    bool isStarved(OptimizerId optimizer, const LeafLife& life) const {
        return conducts_[optimizer].lastStepWithGradient.order < life.firstGradient.order;
    }

    /// Whether the optimizer holds a leaf like this one that the program no longer uses.
    bool replacesOrphan(LeafId id, OptimizerId optimizer) const {
        const LedgerLeaf& leaf = ledger_.leaves[id];
        const LeafLife& life = run_.lives.leaves[id];
        return std::ranges::any_of(orphansOf(run_, optimizer, life.firstGradient), [&](LeafId other) {
            const LedgerLeaf& orphan = ledger_.leaves[other];
            const bool isLost = orphan.name.empty() || isStarved(optimizer, life);
            return (!leaf.name.empty() && orphan.name == leaf.name) || (isLost && orphan.sizes == leaf.sizes);
        });
    }

    bool isMadeInForward(const LedgerLeaf& leaf) const {
        const Sources& sources = run_.trace.sources();
        const StackId own = sources.userFrame(leaf.madeAt);
        // A library that makes parameters as it goes, as for sharding, knows what it does.
        const bool isOwn =
            own && !locateInner(run_.trace, leaf.madeAt) &&
            std::ranges::none_of(sources.unwind(leaf.madeAt), [&](StackId frame) {
                return sources.file(sources.frame(frame).file).path().find("/distributed/") != std::string::npos;
            });
        return isOwn && std::ranges::any_of(sources.unwind(own), [&](StackId frame) {
                   return sources.frame(frame).function.str() == "forward";
               });
    }

    /// A list around one whole model is the usual way to keep it out of `parameters()`.
    bool isHiddenOnPurpose(const LedgerLeaf& leaf) const {
        const auto [container, element] = containerOf(leaf.name);
        bool hasSeveralElements = false;
        bool hasSeveralModules = false;
        for (const LedgerLeaf& other : ledger_.leaves) {
            if (other.attachment == Attachment::PlainContainer && containerOf(other.name).first == container) {
                hasSeveralElements = hasSeveralElements || containerOf(other.name).second != element;
                hasSeveralModules = hasSeveralModules || other.module != leaf.module;
            }
        }
        const StackId made = run_.trace.sources().userFrame(leaf.madeAt);
        const bool isMadeByHolder = made && run_.trace.sources().frame(made).function.str() == "__init__";
        return !hasSeveralElements && (hasSeveralModules || !isMadeByHolder);
    }

    /// The points of a differential equation require grad too, and modules often keep them.
    bool mayBeInputOfGrad(const LedgerLeaf& leaf) const {
        const Trace& trace = run_.trace;
        return !leaf.isParameter && (trace.calls.empty() || std::ranges::any_of(trace.calls, &CallRecord::isGrad));
    }

    const Run& run_;
    const Ledger& ledger_;
    Table<OptimizerId, Conduct> conducts_;
    std::set<LeafId> measured_;
    bool readsInputs_ = false;
};

} // namespace

std::vector<LeafId> orphansOf(const Run& run, OptimizerId optimizer, const Moment& since) {
    std::vector<LeafId> orphans = run.ledger.optimizers[optimizer].holds;
    std::erase_if(orphans, [&](LeafId leaf) { return run.lives.leaves[leaf].lastGradient.order >= since.order; });
    return orphans;
}

std::map<LeafId, Intent> intentsOfUnstepped(const Run& run) {
    const Judge judge(run);
    std::map<LeafId, Intent> intents;
    for (const LedgerLeaf& leaf : run.ledger.leaves) {
        if (const std::optional<Intent> intent = judge.intentOf(run.ledger.leaves.idOf(leaf))) {
            intents.emplace(run.ledger.leaves.idOf(leaf), *intent);
        }
    }
    return intents;
}

} // namespace retrograde::training
