#include "core/engine/replay/seen_order.h"

#include <map>

namespace retrograde {

NodePriority inSeenOrder(const ObservedBackward& seen, const Links& links, const Trace& trace) {
    std::unordered_map<NodeId, std::uint64_t> byNode;
    // A node that no recorded op made takes the first free place of its name, which is at the back.
    std::map<std::string, std::vector<std::uint64_t>> byName;
    // Nodes that PyTorch did not get to come below all of these, and keep their usual order.
    std::uint64_t priority = std::uint64_t{1} << 32;
    for (auto run = seen.order.rbegin(); run != seen.order.rend(); ++run) {
        if (const NodeId node = links.nodeOf(run->key)) {
            byNode[node] = ++priority;
        } else {
            byName[run->name.str()].push_back(++priority);
        }
    }
    return
        [byNode = std::move(byNode), byName = std::move(byName), &links, &trace](NodeId node) mutable -> std::uint64_t {
            if (const auto known = byNode.find(node); known != byNode.end()) {
                return known->second;
            }
            if (links.hasUnseenNodes() && !links.isKeyed(node)) {
                return UINT64_MAX; // PyTorch may have had no such node, so it must hold no other back.
            }
            std::vector<std::uint64_t>& places = byName[trace.nodes[node].name.str()];
            if (places.empty()) {
                return node.index;
            }
            const std::uint64_t first = places.back();
            places.pop_back();
            return first;
        };
}

} // namespace retrograde
