#include "core/analysis/partition/extraction.h"

#include <algorithm>

namespace retrograde::partition {
namespace {

/// Walks back from the gradients to the values that cross the cut.
void markBackward(Partition& partition, const std::vector<Access>& access) {
    const JointGraph& graph = *partition.graph;
    std::vector<bool> needed(graph.nodes.size());
    for (const GradientOutput& gradient : graph.gradients) {
        needed[gradient.node.index] = true;
    }
    for (std::size_t i = graph.nodes.size(); i-- > 0;) {
        const JointNode& node = graph.nodes[JointId(i)];
        Fate& fate = partition.decisions[JointId(i)].fate;
        if (!needed[i] && node.kind != JointKind::Seed) {
            continue;
        }
        if (access[i] != Access::Computes) {
            fate = access[i] == Access::Receives ? Fate::Saved : Fate::Missing;
            continue;
        }
        fate = Fate::Backward;
        for (const JointId input : node.inputs) {
            needed[input.index] = true;
        }
    }
}

void listForward(Partition& partition) {
    const JointGraph& graph = *partition.graph;
    std::vector<bool> needed(graph.nodes.size());
    for (std::size_t i = graph.nodes.size(); i-- > 0;) {
        const JointNode& node = graph.nodes[JointId(i)];
        Fate& fate = partition.decisions[JointId(i)].fate;
        const bool runs = needed[i] || node.side == Side::Forward || fate == Fate::Saved;
        if (fate == Fate::Backward && (runs || (node.checkpointed && node.side != Side::Backward))) {
            fate = Fate::Recomputed;
        }
        if (runs && node.isComputed()) {
            partition.forward.emplace_back(i);
            for (const JointId input : node.inputs) {
                needed[input.index] = true;
            }
        }
    }
    std::reverse(partition.forward.begin(), partition.forward.end());
}

/// Keeps the eager order, but computes whatever does not depend on a seed just before its first use.
void listBackward(Partition& partition) {
    const JointGraph& graph = *partition.graph;
    std::vector<bool> isListed(graph.nodes.size());
    std::vector<JointId> pending;
    const auto want = [&](JointId id) {
        const Fate fate = partition.decisions[id].fate;
        if ((fate == Fate::Backward || fate == Fate::Recomputed) && graph.nodes[id].isComputed() &&
            !isListed[id.index]) {
            isListed[id.index] = true;
            partition.backward.push_back(id);
            pending.push_back(id);
        }
    };
    const auto listWithInputs = [&](JointId id) {
        const std::ptrdiff_t first = std::ssize(partition.backward);
        for (want(id); !pending.empty();) {
            const JointNode& node = graph.nodes[pending.back()];
            pending.pop_back();
            std::for_each(node.inputs.begin(), node.inputs.end(), want);
            if (node.kind == JointKind::Tuple) {
                std::for_each(node.users.begin(), node.users.end(), want);
            }
        }
        std::sort(partition.backward.begin() + first, partition.backward.end());
    };
    for (const JointNode& node : graph.nodes) {
        if (node.side == Side::Backward) {
            listWithInputs(graph.nodes.idOf(node));
        }
    }
    for (const GradientOutput& gradient : graph.gradients) {
        listWithInputs(gradient.node);
    }
}

void addUp(Partition& partition) {
    const JointGraph& graph = *partition.graph;
    std::vector<bool> isCounted(graph.nodes.size());
    for (const JointNode& node : graph.nodes) {
        const JointId id = graph.nodes.idOf(node);
        const Fate fate = partition.decisions[id].fate;
        if (fate == Fate::Recomputed && node.kind != JointKind::Element) {
            partition.recomputed.push_back(id);
            partition.recomputeCost += node.cost;
        } else if (fate == Fate::Saved) {
            partition.saved.push_back(id);
            if (!isCounted[node.owner.index]) {
                isCounted[node.owner.index] = true;
                (graph.liesInInput(id) ? partition.inputBytes : partition.activationBytes) +=
                    graph.nodes[node.owner].storageBytes();
            }
        }
    }
}

std::optional<Fault> findFault(const Partition& partition) {
    const JointGraph& graph = *partition.graph;
    const auto missing = std::find_if(partition.decisions.begin(), partition.decisions.end(),
                                      [](const Decision& decision) { return decision.fate == Fate::Missing; });
    if (missing == partition.decisions.end()) {
        return std::nullopt;
    }
    Fault fault{.node = partition.decisions.idOf(*missing)};
    std::vector<bool> isLost(graph.nodes.size());
    isLost[fault.node.index] = true;
    for (const JointId id : partition.backward) {
        const JointIds& inputs = graph.nodes[id].inputs;
        isLost[id.index] =
            std::any_of(inputs.begin(), inputs.end(), [&](JointId input) { return isLost[input.index]; });
        fault.reader = !fault.reader && isLost[id.index] ? id : fault.reader;
    }
    for (std::size_t i = 0; i < graph.gradients.size(); ++i) {
        const JointId source = graph.gradients[i].node;
        if (source == fault.node || (isLost[source.index] && !fault.gradient)) {
            fault.gradient = i;
            fault.reader = source == fault.node ? JointId() : fault.reader;
        }
    }
    fault.finding = describeFault(partition, fault);
    return fault;
}

} // namespace

void extract(Partition& partition, const std::vector<Access>& access) {
    markBackward(partition, access);
    listForward(partition);
    listBackward(partition);
    addUp(partition);
    partition.fault = findFault(partition);
}

std::optional<Pin> pinOf(const JointGraph& graph, const Options& options, JointId node) {
    const auto own = [&](JointId id) {
        const auto found = options.pins.find(id);
        return found == options.pins.end() ? std::nullopt : std::optional(found->second);
    };
    const JointNode& pinned = graph.nodes[node];
    if (options.pins.empty() || (pinned.kind != JointKind::Tuple && own(node))) {
        return own(node);
    }
    if (pinned.kind == JointKind::Tuple) {
        const bool isWanted = std::any_of(pinned.users.begin(), pinned.users.end(),
                                          [&](JointId element) { return own(element) == Pin::Recomputed; });
        return isWanted ? Pin::Recomputed : own(node);
    }
    return pinned.kind == JointKind::Element ? own(pinned.inputs[0]) : std::nullopt;
}

} // namespace retrograde::partition
