#pragma once

// Splits a joint graph into a forward and a backward graph, by the rules of torch.compile's partitioner.

#include "core/analysis/findings/finding.h"
#include "core/analysis/partition/joint_graph.h"
#include "core/autograd/options.h"

#include <map>

namespace retrograde::partition {

enum class Pin : std::uint8_t {
    Saved,
    Recomputed,
    /// Neither saved nor recomputed.
    Dropped,
};

enum class Method : std::uint8_t {
    MinCut,
    /// Saves each forward value that the eager backward read.
    Default,
    /// The cut that PyTorch made. Only for a graph that is compiled.
    Compiled,
};

struct Options {
    Method method = Method::MinCut;
    /// From 0, which keeps only inputs and random draws, to 1, the plain cut.
    double budget = 1;
    /// A pin on a tuple holds for its elements.
    std::map<JointId, Pin> pins;
    /// May be null. Setting its flag makes the work throw Cancelled.
    std::shared_ptr<Progress> progress;
};

/// Why a node may not be recomputed. That does not force a save: something after it may be saved instead.
enum class Ban : std::uint8_t {
    None,
    Input,
    Pinned,
    Random,
    Opaque,
    Heavy,
    /// It applies a dropout mask, which under torch.compile is part of the random op.
    Dropout,
    NotCheap,
    /// A backward op that it cannot fuse with reads it, so it reaches memory anyway.
    Materialized,
    /// Its result is under a quarter of its inputs.
    Reduction,
    UsedFarApart,
    LongChain,
};

enum class Fate : std::uint8_t {
    Forward,    ///< Only the forward graph has it.
    Saved,      ///< It crosses the cut.
    Recomputed, ///< The backward graph computes it again.
    Backward,   ///< Only the backward graph has it.
    Missing,    ///< The backward graph needs it and cannot get it.
};

struct Decision {
    Fate fate = Fate::Forward;
    Ban ban = Ban::None;
    /// What saving it would cost the cut; 0 for a tuple or a node that depends on a seed.
    std::int64_t price = 0;
};

/// Where a cut that cannot work breaks.
struct Fault {
    JointId node;
    /// The backward node that reads it; none if it is a gradient itself, or if nothing does.
    JointId reader;
    /// The position among JointGraph::gradients of a result that is left with no source.
    std::optional<std::size_t> gradient;
    /// Of kind InvalidPartition, on the eager trace.
    Finding finding;
};

struct Partition {
    JointGraphPtr graph;
    Options options;
    /// One for each node.
    Table<JointId, Decision> decisions;
    /// Inputs that the backward graph gets are among the saved nodes.
    std::vector<JointId> saved;
    /// Ops and tuples; not their elements.
    std::vector<JointId> recomputed;
    /// The two graphs: the nodes that each computes, in the order in which they run.
    std::vector<JointId> forward;
    std::vector<JointId> backward;

    /// Of the distinct storages under the saved nodes.
    std::int64_t activationBytes = 0;
    std::int64_t inputBytes = 0;
    /// The sum of JointNode::cost over the recomputed nodes.
    double recomputeCost = 0;

    /// Set if the cut is invalid.
    std::optional<Fault> fault;
};

/// Takes time about linear in the graph. Throws std::invalid_argument for a budget outside [0, 1].
Partition cut(const JointGraphPtr& graph, const Options& options = {});

/// For a compiled graph: how the user could get a cut that keeps less than PyTorch's. Empty if this one does not.
Message adviceFor(const Partition& whatIf, const Partition& real);

/// Why a node is saved, recomputed or neither, in a sentence or two that start in lower case.
Message reasonFor(const Partition& partition, JointId node);
/// The same after the node's fate: "Saved: backward needs it...".
Message explain(const Partition& partition, JointId node);
/// "forward", "saved", "recomputed", "backward" or "missing".
std::string_view fateName(Fate fate);

struct BudgetPoint {
    double budget = 1;
    std::int64_t activationBytes = 0;
    double recomputeCost = 0;
};

/// The min-cut partition at `count` budgets from 0 to 1, under the pins of `options`.
std::vector<BudgetPoint> budgetCurve(const JointGraphPtr& graph, const Options& options = {}, int count = 21);

} // namespace retrograde::partition
