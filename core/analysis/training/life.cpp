#include "core/analysis/training/life.h"

#include <algorithm>
#include <cmath>

namespace retrograde::training {
namespace {

/// Bounds the memory for a gradient that nothing ever uses or clears.
constexpr std::size_t kMaxPending = 512;

/// What is in a leaf's `.grad`.
struct Gradient {
    /// The backward calls that have added to it since the last update, and how many of those have been read.
    std::vector<std::size_t> pending;
    std::size_t readCount = 0;
    bool isNew = false;
    bool isRead = false;
    bool isClipped = false;
    /// The update that has used it, the first backward call after that, and all the calls that it sums up.
    Moment used;
    Moment addedTo;
    std::int64_t depth = 0;
};

struct LeafState {
    Gradient gradient;
    /// The clips since its last update. They outlive a clearing.
    std::vector<std::size_t> clips;
    bool isStepped = false;
    bool isWritten = false;
};

class Follower {
public:
    explicit Follower(const Ledger& ledger) : ledger_(ledger), lastUpdates_(ledger.optimizers.size() + 1) {
        lives_.leaves.resize(ledger.leaves.size());
        states_.resize(ledger.leaves.size());
        for (const LedgerOptimizer& optimizer : ledger.optimizers) {
            for (const LeafId leaf : optimizer.holds) {
                lives_.leaves[leaf].holders.push_back(ledger.optimizers.idOf(optimizer));
            }
        }
        for (const std::vector<Act>& pattern : ledger.patterns) {
            for (const Act& act : pattern) {
                markTrained(act);
            }
        }
    }

    Lives follow() {
        for (const LedgerRow& row : ledger_.rows) {
            if (row.followsGap) {
                for (LeafState& state : states_) {
                    forget(state);
                }
            }
            const std::vector<Act>& acts = ledger_.actsOf(row);
            for (std::size_t i = 0; i < acts.size(); ++i) {
                now_ = {&row, &acts[i], row.values[i], now_.order + 1};
                // A step is one act for each learning rate.
                const bool continuesStep = i > 0 && acts[i - 1].kind == ActKind::Updated &&
                                           acts[i - 1].optimizer == acts[i].optimizer &&
                                           acts[i - 1].stack == acts[i].stack && acts[i - 1].leaves != acts[i].leaves;
                apply(acts[i], continuesStep);
            }
        }
        return std::move(lives_);
    }

private:
    void markTrained(const Act& act) {
        if (act.kind == ActKind::Written) {
            for (const LeafId leaf : ledger_.sets[act.leaves]) {
                states_[leaf].isWritten = true;
            }
        }
        const bool isStep = act.kind == ActKind::Updated || act.kind == ActKind::Skipped;
        if (isStep && act.optimizer && steppers_.insert(act.optimizer).second) {
            for (const LeafId leaf : ledger_.optimizers[act.optimizer].holds) {
                states_[leaf].isStepped = true;
            }
        }
    }

    void apply(const Act& act, bool continuesStep) {
        const std::vector<LeafId>& leaves = ledger_.sets[act.leaves];
        const auto each = [&](void (Follower::*handle)(LeafId)) {
            for (const LeafId leaf : leaves) {
                (this->*handle)(leaf);
            }
        };
        switch (act.kind) {
        case ActKind::Accumulated:
            beginBackward();
            return each(&Follower::accumulate);
        case ActKind::Assigned:
            return each(&Follower::assign);
        case ActKind::Read:
            if (leaves.empty() && !lives_.backwards.empty()) {
                lives_.backwards.back().isRead = true;
            }
            return each(&Follower::read);
        case ActKind::Changed:
            return each(&Follower::change);
        case ActKind::Unscaled:
            return each(&Follower::unscale);
        case ActKind::Clipped:
            // With no limit it only measures.
            if (std::isinf(now_.value.value_or(0))) {
                return each(&Follower::read);
            }
            lives_.clips.push_back({now_});
            return each(&Follower::clip);
        case ActKind::Updated:
        case ActKind::Skipped:
            if (!continuesStep || lives_.updates.empty()) {
                beginUpdate();
            }
            return each(&Follower::step);
        case ActKind::Written:
            return each(&Follower::write);
        case ActKind::Cleared:
            return each(&Follower::clear);
        case ActKind::Renewed:
            return each(&Follower::renew);
        }
    }

    void beginBackward() {
        const bool hasFiniteGradients = std::ranges::none_of(now_.row->measures, &Measure::nonFinite);
        // An optimizer that calls a closure looks at each gradient itself.
        lives_.backwards.push_back({.at = now_,
                                    .isRead = now_.act->isNested,
                                    .isFinite = hasFiniteGradients && std::isfinite(now_.value.value_or(0))});
    }

    void accumulate(LeafId leaf) {
        Gradient& gradient = states_[leaf].gradient;
        if (gradient.pending.size() < kMaxPending) {
            gradient.pending.push_back(lives_.backwards.size() - 1);
        } else {
            lives_.backwards.back().isRead = true;
        }
        if (gradient.used && !gradient.addedTo) {
            gradient.addedTo = now_;
        }
        gradient.isNew = true;
        gradient.isRead = gradient.isClipped = false;
        ++gradient.depth;
        noteForClips(leaf, &ClipFate::backward);
        LeafLife& life = lives_.leaves[leaf];
        life.gradients += lives_.backwards.back().isFinite ? 1 : 0;
        life.firstGradient = life.firstGradient ? life.firstGradient : now_;
        life.lastGradient = now_;
    }

    void assign(LeafId leaf) {
        markRead(leaf);
        states_[leaf].gradient = {.isNew = true};
        lives_.leaves[leaf].lastGradient = now_;
    }

    void read(LeafId leaf) {
        markRead(leaf);
        states_[leaf].gradient.isRead = true;
        ++lives_.leaves[leaf].reads;
    }

    void markRead(LeafId leaf) {
        Gradient& gradient = states_[leaf].gradient;
        for (; gradient.readCount < gradient.pending.size(); ++gradient.readCount) {
            lives_.backwards[gradient.pending[gradient.readCount]].isRead = true;
        }
    }

    /// Whoever changes a used gradient, as by a decay, means to keep what is left of it.
    void change(LeafId leaf) {
        Gradient& gradient = states_[leaf].gradient;
        if (!gradient.addedTo) {
            gradient.used = {};
        }
    }

    void unscale(LeafId leaf) { noteForClips(leaf, &ClipFate::unscaling); }

    void noteForClips(LeafId leaf, Moment ClipFate::* what) {
        for (const std::size_t clip : states_[leaf].clips) {
            Moment& moment = lives_.clips[clip].*what;
            moment = moment ? moment : now_;
        }
    }

    void clip(LeafId leaf) {
        LeafState& state = states_[leaf];
        ClipFate& fate = lives_.clips.back();
        fate.findsNew = fate.findsNew || state.gradient.isNew;
        fate.findsUsed = fate.findsUsed || state.gradient.used;
        state.gradient.isClipped = true;
        if (state.clips.size() < kMaxPending) {
            state.clips.push_back(lives_.clips.size() - 1);
        }
    }

    void beginUpdate() {
        Moment& previous = lastUpdates_[now_.act->optimizer ? now_.act->optimizer.index + 1 : 0];
        const Moment backward = lives_.backwards.empty() ? Moment() : lives_.backwards.back().at;
        lives_.updates.push_back({.at = now_, .lastBackward = backward, .previous = previous});
        previous = now_;
    }

    void step(LeafId leaf) {
        ++lives_.leaves[leaf].steps;
        use(leaf);
    }

    void write(LeafId leaf) {
        const LeafState& state = states_[leaf];
        ++lives_.leaves[leaf].writes;
        if (state.isStepped || !state.gradient.isRead) {
            markRead(leaf); // It may be a compiled step, or a kernel that takes the gradient by its address.
            return;
        }
        if (lives_.updates.empty() || lives_.updates.back().at.order != now_.order) {
            beginUpdate();
        }
        ++lives_.leaves[leaf].updatesByHand;
        use(leaf);
    }

    void use(LeafId leaf) {
        LeafState& state = states_[leaf];
        Gradient& gradient = state.gradient;
        UpdateFate& update = lives_.updates.back();
        update.hasNewGradient = update.hasNewGradient || gradient.isNew;
        for (const std::size_t call : gradient.pending) {
            lives_.backwards[call].isUsed = true;
        }
        for (const std::size_t clip : std::exchange(state.clips, {})) {
            lives_.clips[clip].update = now_;
            lives_.clips[clip].isUpdateUnclipped = !gradient.isClipped;
        }
        if (gradient.addedTo) {
            Reuse& reuse =
                lives_.reuses.try_emplace(gradient.addedTo.stack(), Reuse{gradient.used, gradient.addedTo, now_})
                    .first->second;
            reuse.leaves.insert(leaf);
            reuse.count += std::exchange(reuse.lastOrder, gradient.addedTo.order) != gradient.addedTo.order ? 1 : 0;
            reuse.deepest = std::max(reuse.deepest, gradient.depth);
        }
        gradient.pending.clear();
        gradient.readCount = 0;
        gradient.isNew = gradient.isRead = false;
        gradient.addedTo = {};
        gradient.used = gradient.depth > 0 ? now_ : Moment();
    }

    void clear(LeafId leaf) {
        LeafState& state = states_[leaf];
        LeafLife& life = lives_.leaves[leaf];
        if (state.gradient.depth > 0) {
            life.firstClearing = life.clearings++ == 0 ? now_ : life.firstClearing;
            life.isTaken = life.isTaken || now_.act->isNested;
        }
        for (const std::size_t call : state.gradient.pending) {
            BackwardFate& fate = lives_.backwards[call];
            fate.isRead = fate.isRead || now_.act->isNested;
            if (!fate.clearing && (state.isStepped || state.isWritten)) {
                fate.clearing = now_;
                fate.cleared = leaf;
            }
        }
        state.gradient = {};
    }

    void renew(LeafId leaf) {
        lives_.leaves[leaf].isRenewed = true;
        states_[leaf].gradient = {};
        states_[leaf].clips.clear();
    }

    void forget(LeafState& state) {
        markRead(states_.idOf(state));
        state.gradient = {};
        state.clips.clear();
    }

    const Ledger& ledger_;
    Lives lives_;
    Table<LeafId, LeafState> states_;
    std::set<OptimizerId> steppers_;
    /// By hand, and then for each optimizer.
    std::vector<Moment> lastUpdates_;
    Moment now_;
};

} // namespace

Lives followGradients(const Ledger& ledger) {
    return Follower(ledger).follow();
}

} // namespace retrograde::training
