#include "core/analysis/partition/partition.h"

#include "core/analysis/partition/extraction.h"
#include "core/analysis/partition/knapsack.h"
#include "core/analysis/partition/min_cut.h"
#include "core/analysis/partition/rules.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace retrograde::partition {
namespace {

/// The knapsack measures memory in this many parts of what the plain cut saves.
constexpr double kKnapsackSteps = 10'000;

/// What a pin or a tag demands of a node.
enum class Demand : std::uint8_t { Nothing, Save, Compute, Withhold };

Demand demandOn(const JointGraph& graph, const Options& options, const JointNode& node) {
    const std::optional<Pin> pin = pinOf(graph, options, graph.nodes.idOf(node));
    const bool isTuple = node.kind == JointKind::Tuple;
    if (node.side == Side::Backward) {
        return pin && pin != Pin::Recomputed && !isTuple ? Demand::Withhold : Demand::Compute;
    }
    if (!pin) {
        return node.checkpointed ? Demand::Compute : Demand::Nothing;
    }
    if (pin != Pin::Recomputed) {
        return isTuple ? Demand::Nothing : (pin == Pin::Saved ? Demand::Save : Demand::Withhold);
    }
    const JointNode& op = node.kind == JointKind::Element ? graph.nodes[node.inputs[0]] : node;
    if (permanentBan(op) == Ban::None) {
        return Demand::Compute;
    }
    return isTuple ? Demand::Nothing : Demand::Withhold;
}

/// Partitions one graph under one set of pins, at any number of budgets.
class Partitioner {
public:
    Partitioner(const JointGraphPtr& graph, const Options& options)
        : graph_(graph), options_(options), prices_(pricesOf(*graph)) {
        demands_.reserve(graph->nodes.size());
        for (const JointNode& node : graph->nodes) {
            demands_.push_back(demandOn(*graph, options, node));
        }
    }

    Partition byDefault() const {
        return withoutCut([](const JointNode& node) { return !node.madeInBackward; });
    }

    Partition asCompiled() const {
        return withoutCut([](const JointNode& node) { return node.wasSaved; });
    }

    Partition atBudget(double budget) {
        Partition partition = choose(budget);
        partition.options.budget = budget;
        return partition;
    }

private:
    Partition choose(double budget) {
        if (budget == 0) {
            return withoutCut([](const JointNode&) { return false; });
        }
        const Partition& plain = stage(Strictness::Full);
        const double range = excessOf(plain);
        if (budget == 1 || range <= 0) {
            return plain;
        }
        for (const Strictness strictness : {Strictness::IgnoringFusion, Strictness::HeavyOnly}) {
            if (excessOf(stage(strictness)) / range < budget) {
                return stage(strictness);
            }
        }
        return solve(bansWorthKeeping(budget, range));
    }

    const Partition& stage(Strictness strictness) {
        std::optional<Partition>& known = stages_[static_cast<std::size_t>(strictness)];
        if (!known) {
            known = solve(bansOf(*graph_, strictness));
        }
        return *known;
    }

    /// What it saves beyond the bytes of all inputs.
    double excessOf(const Partition& partition) const {
        double excess = 0;
        for (const JointNode& node : graph_->nodes) {
            const int isSaved = partition.decisions[graph_->nodes.idOf(node)].fate == Fate::Saved ? 1 : 0;
            excess += static_cast<double>(node.bytes * (isSaved - (node.kind == JointKind::Input ? 1 : 0)));
        }
        return excess;
    }

    /// Keeps the bans that spare the most arithmetic within the budget, and lifts the rest.
    std::vector<Ban> bansWorthKeeping(double budget, double range) const {
        std::vector<Ban> bans = bansOf(*graph_, Strictness::HeavyOnly);
        std::vector<JointId> candidates;
        for (std::size_t i = 0; i < bans.size(); ++i) {
            if (bans[i] == Ban::Heavy || bans[i] == Ban::Reduction) {
                candidates.emplace_back(i);
            }
        }
        std::stable_sort(candidates.begin(), candidates.end(),
                         [&](JointId a, JointId b) { return graph_->nodes[a].bytes > graph_->nodes[b].bytes; });
        std::vector<KnapsackItem> items;
        items.reserve(candidates.size());
        for (const JointId id : candidates) {
            const JointNode& node = graph_->nodes[id];
            const double share = std::min(static_cast<double>(node.bytes) / range, 2.0);
            items.push_back({std::llround(share * kKnapsackSteps), node.traits.isHeavy ? std::max(node.cost, 1.0) : 1});
        }
        const std::vector<bool> kept = packKnapsack(items, std::llround(budget * kKnapsackSteps));
        for (std::size_t i = 0; i < candidates.size(); ++i) {
            bans[candidates[i].index] = kept[i] ? bans[candidates[i].index] : Ban::None;
        }
        return bans;
    }

    Partition solve(const std::vector<Ban>& bans) const {
        if (options_.progress && options_.progress->cancelled) {
            throw Cancelled();
        }
        std::vector<Terms> terms(bans.size());
        for (std::size_t i = 0; i < terms.size(); ++i) {
            const JointNode& node = graph_->nodes[JointId(i)];
            const std::int64_t price = demands_[i] == Demand::Withhold ? Terms::kLastResort : prices_[i];
            terms[i] = {.price = node.kind == JointKind::Tuple ? Terms::kNever : price,
                        .staysInForward = bans[i] != Ban::None || demands_[i] != Demand::Nothing,
                        .runsInBackward = demands_[i] == Demand::Compute || node.side == Side::Backward,
                        .reachesBackward = demands_[i] == Demand::Save};
        }
        // Without this, a gradient that depends on no seed would be on neither side of the cut.
        for (const GradientOutput& gradient : graph_->gradients) {
            terms[gradient.node.index].reachesBackward = true;
        }
        return finish(bans, minimumCut(*graph_, terms));
    }

    /// Saves the nodes that `wanted` picks, and those that cannot be computed again.
    template <class Wanted>
    Partition withoutCut(const Wanted& wanted) const {
        std::vector<Ban> bans(prices_.size());
        std::vector<bool> saves(prices_.size());
        for (std::size_t i = 0; i < bans.size(); ++i) {
            const JointNode& node = graph_->nodes[JointId(i)];
            const bool isElement = node.kind == JointKind::Element;
            bans[i] = permanentBan(node);
            saves[i] = node.kind != JointKind::Tuple &&
                       (wanted(node) || bans[isElement ? node.inputs[0].index : i] != Ban::None);
        }
        return finish(bans, saves);
    }

    Partition finish(const std::vector<Ban>& bans, const std::vector<bool>& saves) const {
        Partition partition{.graph = graph_, .options = options_};
        partition.decisions.reserve(bans.size());
        std::vector<Access> access;
        access.reserve(bans.size());
        for (std::size_t i = 0; i < bans.size(); ++i) {
            const Demand demand = demands_[i];
            const bool isPinned = (demand == Demand::Save || demand == Demand::Withhold) &&
                                  permanentBan(graph_->nodes[JointId(i)]) == Ban::None;
            const Ban ban = demand == Demand::Compute ? Ban::None : bans[i];
            partition.decisions.add({.ban = isPinned ? Ban::Pinned : ban, .price = prices_[i]});
            const bool receives = demand == Demand::Save || (demand == Demand::Nothing && saves[i]);
            access.push_back(demand == Demand::Withhold ? Access::Lacks
                                                        : (receives ? Access::Receives : Access::Computes));
        }
        extract(partition, access);
        return partition;
    }

    JointGraphPtr graph_;
    const Options& options_;
    std::vector<std::int64_t> prices_;
    std::vector<Demand> demands_;
    std::array<std::optional<Partition>, 3> stages_;
};

} // namespace

Partition cut(const JointGraphPtr& graph, const Options& options) {
    if (!(options.budget >= 0 && options.budget <= 1)) {
        throw std::invalid_argument("the budget must be from 0 to 1");
    }
    Partitioner partitioner(graph, options);
    if (options.method == Method::Compiled) {
        return partitioner.asCompiled();
    }
    return options.method == Method::Default ? partitioner.byDefault() : partitioner.atBudget(options.budget);
}

std::vector<BudgetPoint> budgetCurve(const JointGraphPtr& graph, const Options& options, int count) {
    Partitioner partitioner(graph, options);
    std::vector<BudgetPoint> points;
    points.reserve(count);
    for (int i = 0; i < count; ++i) {
        const double budget = count > 1 ? i / static_cast<double>(count - 1) : 1;
        const Partition partition = partitioner.atBudget(budget);
        points.push_back({budget, partition.activationBytes, partition.recomputeCost});
    }
    return points;
}

} // namespace retrograde::partition
