#include "core/engine/replay/comparison.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace retrograde {
namespace {

std::string quoted(const char* error) {
    if (error == nullptr) {
        return "nothing";
    }
    const std::string_view text = error;
    return fmt::format("\"{}\"", text.substr(0, text.find('\n')));
}

std::string nameOf(const Instruction& instruction) {
    return instruction.name.empty() ? std::string(opcodeName(instruction.opcode)) : instruction.name.str();
}

/// DistributedDataParallel writes to its buckets, and to its map of used parameters, in hooks that no op shows.
bool belongsToReducer(const Trace& trace, const Tensor& tensor) {
    const StackId birth = trace.tensors[trace.storages[tensor.variable()->storage->id].firstTensor].stack;
    const FileId file = birth ? trace.sources().frame(birth).file : FileId();
    return file && trace.sources().file(file).path().ends_with("torch/nn/parallel/distributed.py");
}

using Names = std::vector<std::string_view>;

std::string joined(const Names& names) {
    return names.empty() ? "nothing" : fmt::to_string(fmt::join(names, ", "));
}

} // namespace

void ReplayComparison::differ(StackId stack, std::string what) {
    if (std::exchange(result_.agrees, false)) {
        result_.firstDifference = std::move(what);
        result_.firstDifferenceAt = stack;
    }
}

void ReplayComparison::noteOtherError(const Instruction& instruction, const char* theirs, const char* ours) {
    errorDiffers_ = true;
    differ(instruction.stack, fmt::format("PyTorch raised {}, and the engine {}", quoted(theirs), quoted(ours)));
}

ReplayCheck ReplayComparison::result() const {
    ReplayCheck result = result_;
    result.opaqueOps.assign(opaqueOps_.begin(), opaqueOps_.end());
    gradients_.report(result);
    return result;
}

void ReplayComparison::checkOperands(const Instruction& instruction, const Values& arguments) {
    forEachSeenVersion(*instruction.observation, arguments,
                       [&](const Tensor& tensor, std::int64_t seen) { checkVersion(instruction, tensor, seen); });
}

void ReplayComparison::checkWrites(const Instruction& instruction) {
    for (const ObservedValues& target : instruction.observation->written) {
        if (const Tensor& tensor = registers_[target.tensor]; tensor && !target.seen.isInference) {
            checkVersion(instruction, tensor, target.seen.version);
        }
    }
}

void ReplayComparison::checkVersion(const Instruction& instruction, const Tensor& tensor, std::int64_t seen) {
    const std::int64_t missed = links_.missedWrites(tensor, seen);
    if (missed != 0 && !links_.isFilledLater(tensor) && !belongsToReducer(trace_, tensor)) {
        differ(instruction.stack, fmt::format("at {}, a tensor is at version {} under PyTorch and at {} in the engine",
                                              nameOf(instruction), seen, seen - missed));
    }
}

bool ReplayComparison::accepts(const Instruction& instruction, const Tensors& outputs) {
    const Observation& observation = *instruction.observation;
    for (std::size_t i = 0; i < observation.outputs.size() && observation.written.empty(); ++i) {
        const ObservedTensor& seen = observation.outputs[i];
        const Tensor made = i < outputs.size() ? outputs[i] : Tensor();
        if (!seen.exists || (!made && seen.array.numel() == 0)) {
            continue;
        }
        const bool isNearEnough =
            made && observation.isForeseen && isFloating(made.dtype()) && isFloating(seen.array.dtype);
        if (!made || made.sizes() != seen.array.sizes || (made.dtype() != seen.array.dtype && !isNearEnough)) {
            differ(instruction.stack,
                   fmt::format("result {} of {} is {} {} under PyTorch, and {} in the engine", i, nameOf(instruction),
                               dtypeName(seen.array.dtype), shapeText(seen.array.sizes),
                               made ? fmt::format("{} {}", dtypeName(made.dtype()), shapeText(made.sizes())) : "None"));
            return false;
        }
        // A compiled graph does not say which of its views are of parameters.
        const bool isIdleView = made.variable()->viewOrigin == ViewOrigin::NoGrad && !seen.requiresGrad;
        if (made.requiresGrad() != seen.requiresGrad && !isIdleView) {
            differ(instruction.stack, fmt::format("result {} of {} requires grad {}", i, nameOf(instruction),
                                                  seen.requiresGrad ? "under PyTorch only" : "in the engine only"));
            return false;
        }
    }
    return true;
}

void ReplayComparison::checkNodes(const Instruction& instruction, const Links::NodePairs& nodes, const TraceMark& mark,
                                  bool isRecomputed) {
    for (const auto& [seen, node] : nodes) {
        if (!node) {
            differ(instruction.stack, fmt::format("{} makes the node {} under PyTorch, and none in the engine",
                                                  nameOf(instruction), seen->name.str()));
            continue;
        }
        const NodeRecord& record = trace_.nodes[node];
        const bool isRebuiltOtherwise = record.kind == NodeKind::AsStrided && record.name != seen->name;
        if (record.kind == NodeKind::Opaque || isRebuiltOtherwise) {
            continue;
        }
        if (record.name != seen->name) {
            differ(instruction.stack, fmt::format("{} makes the node {} under PyTorch, and {} in the engine",
                                                  nameOf(instruction), seen->name.str(), record.name.str()));
        }
        // An op that repeats an earlier one is recorded without its edges.
        if (!isRecomputed && !seen->edges.empty() && !hasSameEdges(*seen, node)) {
            suspects_.insert(instruction.name.str());
            differ(instruction.stack,
                   fmt::format("{} has other edges in the engine than under PyTorch", seen->name.str()));
        }
        checkSlots(instruction, *seen, node, mark);
    }
}

bool ReplayComparison::hasSameEdges(const ObservedNode& seen, NodeId node) const {
    const std::span<const EdgeRecord> edges = trace_.edgesOf(node);
    const auto leadsOn = [](const EdgeRecord& edge) { return static_cast<bool>(edge.node); };
    auto ours = std::find_if(edges.begin(), edges.end(), leadsOn);
    for (const ObservedEdge& theirs : seen.edges) {
        if (theirs.name.empty()) {
            continue;
        }
        if (ours == edges.end()) {
            return false;
        }
        if (const NodeId known = links_.nodeOf(theirs.key)) {
            if (*ours != EdgeRecord{known, theirs.port}) {
                return false;
            }
        } else if (!links_.hasUnseenNodes()) {
            if (trace_.nodes[ours->node].name != theirs.name || ours->port != theirs.port) {
                return false;
            }
        }
        ours = std::find_if(ours + 1, edges.end(), leadsOn);
    }
    return ours == edges.end();
}

void ReplayComparison::checkSlots(const Instruction& instruction, const ObservedNode& seen, NodeId node,
                                  const TraceMark& mark) {
    if (!seen.slots) {
        return;
    }
    Names ours;
    Names theirs;
    bool holdsTheSame = true;
    for (std::size_t i = mark.slot.index; i < trace_.slots.size(); ++i) {
        if (const SlotRecord& slot = trace_.slots[SlotId(i)]; slot.node == node) {
            ours.push_back(std::string_view(slot.name.str()).substr(0, slot.name.str().find('[')));
        }
    }
    for (const ObservedSlot& slot : *seen.slots) {
        theirs.push_back(slot.name.str());
        if (const Tensor tensor = slot.tensor ? registers_[slot.tensor] : Tensor()) {
            const auto holdsIt = [&](const SlotRecord& each) {
                return each.node == node && each.tensor == tensor.id() && each.name.str().starts_with(slot.name.str());
            };
            const auto first = trace_.slots.begin() + static_cast<std::ptrdiff_t>(mark.slot.index);
            holdsTheSame = holdsTheSame && std::any_of(first, trace_.slots.end(), holdsIt);
        }
    }
    std::sort(ours.begin(), ours.end());
    std::sort(theirs.begin(), theirs.end());
    if (ours != theirs || !holdsTheSame) {
        suspects_.insert(instruction.name.str());
        differ(instruction.stack, fmt::format("{} saves {} under PyTorch, and {} in the engine", seen.name.str(),
                                              joined(theirs), ours == theirs ? "other tensors" : joined(ours)));
    }
}

void ReplayComparison::checkOrder(const Instruction& instruction, const Links::Orders& orders) {
    const std::size_t at = orders.agreeing;
    // The thread of another device may have gone on for a while after the node that failed.
    const bool mayStopSooner = links_.hasDeviceThreads() && instruction.observation->error;
    if (at == orders.ours.size() && (at == orders.theirs.size() || mayStopSooner)) {
        return;
    }
    const Symbol none("none");
    const Symbol theirs = at < orders.theirs.size() ? orders.theirs[at]->name : none;
    const Symbol ours = at < orders.ours.size() ? trace_.nodes[trace_.runs[orders.ours[at]].node].name : none;
    differ(instruction.stack, fmt::format("node {} of the backward pass is {} under PyTorch, and {} in the engine",
                                          at + 1, theirs.str(), ours.str()));
}

} // namespace retrograde
