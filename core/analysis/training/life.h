#pragma once

// The life of each gradient: backward adds to it, it is read, unscaled and clipped, an update uses it, and it is
// cleared. One pass over the ledger follows that chain for every leaf, and notes what became of each backward call,
// clip and step. The checks are queries on the result.

#include "core/trace/ledger.h"

#include <set>

namespace retrograde::training {

/// One act of one row.
struct Moment {
    const LedgerRow* row = nullptr;
    const Act* act = nullptr;
    std::optional<double> value;
    /// Counts the acts of the whole run, from 1.
    std::size_t order = 0;

    explicit operator bool() const { return act != nullptr; }
    StackId stack() const { return act ? act->stack : StackId(); }
};

struct LeafLife {
    Moment firstGradient;
    Moment lastGradient;
    /// The backward calls that gave it a finite gradient.
    std::int64_t gradients = 0;
    /// By an optimizer, or left out by a scaler.
    std::int64_t steps = 0;
    /// Writes that follow a read of its gradient, if no optimizer steps it.
    std::int64_t updatesByHand = 0;
    std::int64_t writes = 0;
    std::int64_t reads = 0;
    /// The clearings that found a gradient, and the first of them.
    std::int64_t clearings = 0;
    Moment firstClearing;
    bool isRenewed = false;
    /// Code inside backward takes its gradient away, as sharded training does.
    bool isTaken = false;
    std::vector<OptimizerId> holders;

    bool isTrained() const { return steps > 0 || updatesByHand > 0; }
};

struct BackwardFate {
    Moment at;
    bool isUsed = false;
    /// Also if something that the ledger cannot see into may have read it.
    bool isRead = false;
    bool isFinite = true;
    /// The first clearing that took an unused part of it from a leaf that is trained, and one such leaf.
    Moment clearing;
    LeafId cleared;
};

struct UpdateFate {
    Moment at;
    /// Some of its gradients hold something that no update has used yet.
    bool hasNewGradient = false;
    /// The last backward call before it, of whatever leaves.
    Moment lastBackward;
    /// The update before it, of the same optimizer.
    Moment previous;
};

struct ClipFate {
    Moment at;
    /// What it found: gradients that no update had used, or failing those, used ones.
    bool findsNew = false;
    bool findsUsed = false;
    /// What comes next for its leaves, up to their update.
    Moment backward;
    Moment unscaling;
    Moment update;
    /// No clip came between the last backward call and that update.
    bool isUpdateUnclipped = false;
};

/// A backward call adds to gradients that an update has used, and another update uses the sum.
struct Reuse {
    Moment used;
    Moment backward;
    Moment usedAgain;
    std::set<LeafId> leaves;
    /// How many updates do so, and the most backward calls that one of them sums up.
    std::int64_t count = 0;
    std::int64_t deepest = 0;
    std::size_t lastOrder = 0;
};

struct Lives {
    Table<LeafId, LeafLife> leaves;
    /// Each in the order of the run.
    std::vector<BackwardFate> backwards;
    /// Steps, skipped ones too, and updates by hand, which have no optimizer.
    std::vector<UpdateFate> updates;
    std::vector<ClipFate> clips;
    /// By the stack of the backward call.
    std::map<StackId, Reuse> reuses;
};

Lives followGradients(const Ledger& ledger);

} // namespace retrograde::training
