#include "core/engine/replay/links.h"

#include "core/ops/ops.h"
#include "core/program/operands.h"

#include <algorithm>

namespace retrograde {

void Links::noteOperands(const Instruction& instruction, const Values& arguments) {
    if (!instruction.observation) {
        if (instruction.opcode == Opcode::Op) {
            noteUnseenNodes(); // The loader has rebuilt a view from a step that was dropped.
        }
        return;
    }
    const bool createsGraph =
        instruction.observation->backward && readOperands<operands::Backward>(instruction.operands).createGraph;
    if (createsGraph || instruction.name == kUnrecordedHistory) {
        noteUnseenNodes();
    }
    if (instruction.name.str().find("c10d") != std::string::npos) {
        for (const Value& argument : arguments) {
            argument.forEachTensor([&](const Tensor& tensor) { filledLater_.insert(tensor.variable()->counter); });
        }
    }
}

Tensor Links::resultOf(NodeKey key, const Observation& observation, const Tensors& outputs) const {
    for (std::size_t i = 0; i < std::min(outputs.size(), observation.outputs.size()); ++i) {
        if (outputs[i] && observation.outputs[i].node == key) {
            return outputs[i];
        }
    }
    for (const ObservedValues& target : observation.written) {
        if (target.seen.node == key) {
            return registers_[target.tensor];
        }
    }
    return {};
}

Links::NodePairs Links::noteResults(const Instruction& instruction, const Tensors& outputs) {
    const Observation& observation = *instruction.observation;
    const bool areGradients = instruction.opcode == Opcode::GetGrad || instruction.opcode == Opcode::Grad;
    for (std::size_t i = 0; i < std::min(outputs.size(), observation.outputs.size()); ++i) {
        const Tensor& made = outputs[i];
        if (!made || !observation.outputs[i].exists || !observation.hasFreshResults()) {
            continue;
        }
        const Symbol device = observation.outputs[i].device;
        hasDeviceThreads_ = hasDeviceThreads_ || (!device.empty() && device != "meta");
        const bool isFresh = trace_.storages[made.variable()->storage->id].firstTensor == made.id() && !made.isView();
        if (areGradients) {
            ignoreVersionOf(made);
        } else if (isFresh || observation.isRegion || instruction.opcode == Opcode::SavedTensors) {
            // Some kernels build their result in place, and it starts at a later version.
            alignVersion(made, observation.outputs[i].version);
        }
    }
    // How often a region counts a write depends on its back end.
    for (const ObservedValues& target :
         observation.isRegion ? std::span(observation.written) : std::span<const ObservedValues>()) {
        if (const Tensor& tensor = registers_[target.tensor]) {
            alignVersion(tensor, target.seen.version);
        }
    }
    for (const Tensor& output : outputs) {
        if (output && output.isView() && (output.dtype() != output.base().dtype() || output.layout().isConjugate)) {
            reinterpreted_.insert(output.variable()->counter);
        }
    }
    // After a write, PyTorch rebuilds a conjugate view, or one of another type, by several nodes. The engine makes one.
    for (; nextWrite_ < trace_.writes.nextId(); ++nextWrite_.index) {
        if (reinterpreted_.contains(trace_.writes[nextWrite_].counter)) {
            noteUnseenNodes();
        }
    }
    NodePairs pairs;
    if (!observation.nodes.empty() && factsOf(instruction.name).has(kMultiTensor)) {
        noteUnseenNodes(); // PyTorch makes one node for the whole list, and the engine one for each item.
        return pairs;
    }
    for (const ObservedNode& seen : observation.nodes) {
        const Tensor made = resultOf(seen.key, observation, outputs);
        const Node* node = made ? made.variable()->gradFn.node.get() : nullptr;
        pairs.push_back({&seen, node != nullptr ? node->id : NodeId()});
        if (node == nullptr) {
            continue;
        }
        // PyTorch rebuilds some views by running their ops again, which makes a node for each.
        if (const NodeRecord& record = trace_.nodes[node->id];
            record.kind == NodeKind::AsStrided && record.name != seen.name) {
            noteUnseenNodes();
        }
        if (seen.key) {
            byKey_[seen.key.index] = node->id;
            isKeyed_.resize(std::max<std::size_t>(isKeyed_.size(), node->id.index + 1));
            isKeyed_[node->id.index] = true;
        }
    }
    return pairs;
}

void Links::noteCall(const TraceMark& mark) {
    if (mark.call >= trace_.calls.nextId() || !trace_.calls[mark.call].createGraph) {
        return;
    }
    const auto isOpaque = [&](const RunRecord& run) { return trace_.nodes[run.node].kind == NodeKind::Opaque; };
    hasGuessedEdges_ =
        hasGuessedEdges_ || std::any_of(trace_.runs.begin() + mark.run.index, trace_.runs.end(), isOpaque);
}

Links::Orders Links::ordersOf(const ObservedBackward& seen, const TraceMark& mark) const {
    Orders orders;
    for (RunId id = mark.run; id < trace_.runs.nextId(); ++id.index) {
        const RunRecord& run = trace_.runs[id];
        if (run.call == mark.call && (!hasUnseenNodes_ || isKeyed(run.node))) {
            orders.ours.push_back(id);
        }
    }
    orders.theirs.reserve(seen.order.size());
    for (const ObservedRun& run : seen.order) {
        if (!hasUnseenNodes_ || nodeOf(run.key)) {
            orders.theirs.push_back(&run);
        }
    }
    if (hasGuessedEdges_) {
        std::unordered_set<NodeId> reached;
        for (const ObservedRun* run : orders.theirs) {
            reached.insert(nodeOf(run->key));
        }
        std::erase_if(orders.ours, [&](RunId run) { return !reached.contains(trace_.runs[run].node); });
    }
    // A leaf that is its own root gets its node inside the call, where the recorder cannot watch it.
    const auto isLeafRoot = [&](RunId run) {
        const std::vector<EdgeRecord>& roots = trace_.calls[mark.call].rootEdges;
        const NodeId node = trace_.runs[run].node;
        return trace_.nodes[node].kind == NodeKind::AccumulateGrad &&
               std::ranges::find(roots, EdgeRecord{node, 0}) != roots.end();
    };
    if (orders.ours.size() != orders.theirs.size()) {
        std::erase_if(orders.ours, isLeafRoot);
    }
    const auto isSame = [&](RunId ours, const ObservedRun* theirs) {
        const NodeId node = trace_.runs[ours].node;
        const NodeId known = nodeOf(theirs->key);
        return known ? known == node : trace_.nodes[node].name == theirs->name;
    };
    const auto parting =
        std::mismatch(orders.ours.begin(), orders.ours.end(), orders.theirs.begin(), orders.theirs.end(), isSame);
    orders.agreeing = static_cast<std::size_t>(parting.first - orders.ours.begin());
    return orders;
}

std::int64_t Links::missedWrites(const Tensor& tensor, std::int64_t seen) const {
    const CounterId counter = tensor.variable()->counter;
    if (seen < 0 || tensor.isInference() || seen == tensor.version() || ignoredCounters_.contains(counter)) {
        return 0;
    }
    const auto offset = versionOffsets_.find(counter);
    return seen - tensor.version() - (offset == versionOffsets_.end() ? 0 : offset->second);
}

void Links::alignVersion(const Tensor& tensor, std::int64_t seen) {
    const CounterId counter = tensor.variable()->counter;
    if (seen != tensor.version()) {
        versionOffsets_[counter] = seen - tensor.version();
    } else {
        versionOffsets_.erase(counter);
    }
}

void Links::ignoreVersionOf(const Tensor& tensor) {
    if (tensor) {
        ignoredCounters_.insert(tensor.variable()->counter);
    }
}

} // namespace retrograde
