#pragma once

#include "core/analysis/partition/partition.h"

namespace retrograde::partition {

/// For each node, the position in `order` of the last node that reads it. It is `order.size()` for
/// those that are `kept`, and -1 for those that nothing reads.
inline std::vector<std::ptrdiff_t> lastUses(const JointGraph& graph, const std::vector<JointId>& order,
                                            const std::vector<JointId>& kept) {
    std::vector<std::ptrdiff_t> last(graph.nodes.size(), -1);
    for (std::ptrdiff_t position = 0; position < std::ssize(order); ++position) {
        for (const JointId input : graph.nodes[order[position]].inputs) {
            last[input.index] = position;
        }
    }
    for (const JointId node : kept) {
        last[node.index] = std::ssize(order);
    }
    return last;
}

inline std::vector<JointId> forwardResults(const Partition& partition) {
    std::vector<JointId> results = partition.graph->roots;
    results.insert(results.end(), partition.saved.begin(), partition.saved.end());
    return results;
}

inline std::vector<JointId> backwardResults(const Partition& partition) {
    std::vector<JointId> results;
    results.reserve(partition.graph->gradients.size());
    for (const GradientOutput& gradient : partition.graph->gradients) {
        results.push_back(gradient.node);
    }
    return results;
}

} // namespace retrograde::partition
