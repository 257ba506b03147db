#include "core/analysis/partition/rules.h"

#include <algorithm>
#include <cmath>
#include <queue>

namespace retrograde::partition {
namespace {

constexpr int kFarthest = 100;
constexpr std::uint32_t kLongestChain = 100;

bool fuses(const JointNode& producer, const JointNode& user) {
    const auto isFusible = [](const JointNode& node) { return node.traits.isCheap || node.traits.isRandom; };
    return user.traits.fusesInputs || (isFusible(producer) && isFusible(user));
}

/// A root or a gradient is always written to memory.
std::vector<bool> resultsOf(const JointGraph& graph) {
    std::vector<bool> isResult(graph.nodes.size());
    for (const JointId root : graph.roots) {
        isResult[root.index] = true;
    }
    for (const GradientOutput& gradient : graph.gradients) {
        isResult[gradient.node.index] = true;
    }
    return isResult;
}

/// Whether something outside forward that cannot fuse with the node reads it, directly or through views.
std::vector<bool> materializedInBackward(const JointGraph& graph) {
    std::vector<bool> materialized = resultsOf(graph);
    for (std::size_t i = graph.nodes.size(); i-- > 0;) {
        const JointNode& node = graph.nodes[JointId(i)];
        for (const JointId id : node.users) {
            const JointNode& user = graph.nodes[id];
            if ((user.side != Side::Forward && !fuses(node, user)) || (user.traits.isView && materialized[id.index])) {
                materialized[i] = true;
            }
        }
    }
    return materialized;
}

bool shrinksMuch(const JointGraph& graph, const JointNode& node) {
    std::int64_t inputBytes = 0;
    for (const JointArgument& argument : node.arguments) {
        inputBytes += argument.isTensor() ? graph.nodes[argument.tensor()].bytes : 0;
    }
    return node.bytes * 4 < inputBytes;
}

/// Eager dropout is `x * (mask / keep)`.
bool appliesDropout(const JointGraph& graph, const JointNode& node) {
    const JointNode* step = &node;
    for (const std::string_view op : {"mul", "div", "_to_copy"}) {
        if (step->op != op) {
            return false;
        }
        step = &graph.nodes[step->inputs.back()];
    }
    return step->op == "bernoulli";
}

Ban ownBan(const JointGraph& graph, const JointNode& node, Strictness strictness, bool isMaterialized) {
    if (const Ban ban = permanentBan(node); ban != Ban::None) {
        return ban;
    }
    if (node.side != Side::Forward || node.kind == JointKind::Element || node.traits.isView) {
        return Ban::None;
    }
    if (node.traits.isHeavy) {
        return Ban::Heavy;
    }
    if (strictness != Strictness::HeavyOnly && !node.traits.isCheap) {
        return Ban::NotCheap;
    }
    if (strictness != Strictness::HeavyOnly && appliesDropout(graph, node)) {
        return Ban::Dropout;
    }
    if (strictness == Strictness::Full && isMaterialized) {
        return Ban::Materialized;
    }
    return shrinksMuch(graph, node) ? Ban::Reduction : Ban::None;
}

using EarliestFirst = std::priority_queue<JointId, std::vector<JointId>, std::greater<>>;

/// The bans that depend on the order of the forward ops.
class FusionBans {
public:
    FusionBans(const JointGraph& graph, std::vector<Ban>& bans) : graph_(graph), bans_(bans) {}

    /// A user that comes after an unfusible descendant of the same value lands in another fused kernel.
    void banUsesFarApart() {
        // The earliest forward op that descends from each node by a step that does not fuse.
        std::vector<JointId> firstBreak(bans_.size());
        for (std::size_t i = bans_.size(); i-- > 0;) {
            const JointNode& node = graph_.nodes[JointId(i)];
            JointId afterUsers;
            forEachForwardUser(node, [&](JointId user, bool fusible) {
                afterUsers = std::min(afterUsers, firstBreak[user.index]);
                firstBreak[i] = std::min(firstBreak[i], fusible ? firstBreak[user.index] : user);
            });
            forEachForwardUser(node, [&](JointId user, bool fusible) {
                if (fusible && user > afterUsers) {
                    ban(user, Ban::UsedFarApart);
                }
            });
        }
    }

    void banLongChains() {
        std::vector<std::uint32_t> position(bans_.size());
        for (std::uint32_t i = 0, next = 0; i < position.size(); ++i) {
            position[i] = graph_.nodes[JointId(i)].side == Side::Forward ? next++ : 0;
        }
        std::vector<bool> visited(bans_.size());
        for (std::size_t start = 0; start < bans_.size(); ++start) {
            if (graph_.nodes[JointId(start)].side == Side::Forward) {
                followChain(JointId(start), position, visited);
            }
        }
    }

private:
    template <class Visit>
    void forEachForwardUser(const JointNode& node, const Visit& visit) const {
        for (const JointId user : node.users) {
            if (graph_.nodes[user].side == Side::Forward) {
                visit(user, fuses(node, graph_.nodes[user]));
            }
        }
    }

    void ban(JointId node, Ban reason) {
        if (bans_[node.index] == Ban::None && !graph_.nodes[node].traits.isView) {
            bans_[node.index] = reason;
        }
    }

    void followChain(JointId start, const std::vector<std::uint32_t>& position, std::vector<bool>& visited) {
        EarliestFirst open;
        for (open.push(start); !open.empty();) {
            const JointId node = open.top();
            open.pop();
            if (visited[node.index]) {
                continue;
            }
            visited[node.index] = true;
            if (open.empty() && position[node.index] > position[start.index] + kLongestChain) {
                ban(node, Ban::LongChain);
                return;
            }
            forEachForwardUser(graph_.nodes[node], [&](JointId user, bool fusible) {
                if (fusible && bans_[user.index] == Ban::None) {
                    open.push(user);
                }
            });
        }
    }

    const JointGraph& graph_;
    std::vector<Ban>& bans_;
};

} // namespace

std::vector<std::int64_t> pricesOf(const JointGraph& graph) {
    const std::vector<bool> isResult = resultsOf(graph);
    std::vector<int> distance(graph.nodes.size());
    std::vector<std::int64_t> prices(graph.nodes.size());
    for (std::size_t i = graph.nodes.size(); i-- > 0;) {
        const JointNode& node = graph.nodes[JointId(i)];
        bool fusesWithAll = node.isComputed() && !isResult[i];
        distance[i] = node.side == Side::Forward ? kFarthest : 0;
        for (const JointId user : node.users) {
            distance[i] = std::min(distance[i], distance[user.index] + 1);
            fusesWithAll = fusesWithAll && fuses(node, graph.nodes[user]);
        }
        if (node.kind != JointKind::Tuple && node.side != Side::Backward) {
            const double price = static_cast<double>(node.bytes) * std::pow(1.1, std::max(distance[i], 1));
            prices[i] = static_cast<std::int64_t>(std::min(price, 0x1p61)) * (fusesWithAll ? 2 : 1);
        }
    }
    return prices;
}

Ban permanentBan(const JointNode& node) {
    if (node.kind == JointKind::Input) {
        return Ban::Input;
    }
    // What the eager run itself did in backward may stay there.
    if (node.side == Side::Backward || node.checkpointed) {
        return Ban::None;
    }
    if (node.traits.isOpaque) {
        return Ban::Opaque;
    }
    return node.traits.isRandom ? Ban::Random : Ban::None;
}

std::vector<Ban> bansOf(const JointGraph& graph, Strictness strictness) {
    const std::vector<bool> materialized = materializedInBackward(graph);
    std::vector<Ban> bans;
    bans.reserve(graph.nodes.size());
    for (const JointNode& node : graph.nodes) {
        bans.push_back(ownBan(graph, node, strictness, materialized[bans.size()]));
    }
    if (strictness == Strictness::Full) {
        FusionBans fusion(graph, bans);
        fusion.banUsesFarApart();
        fusion.banLongChains();
    }
    return bans;
}

} // namespace retrograde::partition
