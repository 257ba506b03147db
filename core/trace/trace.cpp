#include "core/trace/trace.h"

#include <algorithm>

namespace retrograde {
namespace {

/// The last of some rows, in the order of the run, that happened at or before an event.
template <class RowId, class Rows>
RowId lastUpTo(std::span<const RowId> ids, const Rows& rows, EventId event) {
    const auto after = std::partition_point(ids.begin(), ids.end(), [&](RowId id) { return rows[id].event <= event; });
    return after == ids.begin() ? RowId() : *(after - 1);
}

} // namespace

void Trace::addGap(Gap gap) {
    const auto isSame = [&](const Gap& known) { return known.kind == gap.kind && known.detail == gap.detail; };
    if (std::ranges::none_of(gaps, isSame)) {
        gaps.push_back(std::move(gap));
    }
}

std::size_t Trace::tableBytes() const {
    const auto bytesOf = [](const auto&... tables) { return ((tables.size() * sizeof(*tables.data())) + ...); };
    return program->instructions.bytes() + bytesOf(program->blocks, steps, tensors, layouts, moves, storages, writes,
                                                   ops, nodes, slots, unpacks, calls, runs, actions, functions,
                                                   failures, argumentPool, tensorPool, edgePool);
}

void Trace::buildIndexes() {
    slotsByNode_.build(nodes.size(), slots.size(), [&](SlotId id) { return slots[id].node; });
    runsByNode_.build(nodes.size(), runs.size(), [&](RunId id) { return runs[id].node; });
    unpacksBySlot_.build(slots.size(), unpacks.size(), [&](UnpackId id) { return unpacks[id].slot; });
    writesByStorage_.build(storages.size(), writes.size(), [&](WriteId id) { return writes[id].storage; });
    bumpsByCounter_.build(counterCount, writes.size(), [&](WriteId id) {
        const WriteKind kind = writes[id].kind;
        return kind == WriteKind::Unchecked || kind == WriteKind::External ? CounterId() : writes[id].counter;
    });
    tensorsByStorage_.build(storages.size(), tensors.size(), [&](TensorId id) { return tensors[id].storage; });
    slotsByStorage_.build(storages.size(), slots.size(), [&](SlotId id) { return slots[id].storage; });
    movesByTensor_.build(tensors.size(), moves.size(), [&](MoveId id) { return moves[id].tensor; });
}

std::span<const SlotId> Trace::slotsOf(NodeId node) const {
    return slotsByNode_[node && nodes[node].wrapped ? nodes[node].wrapped : node];
}

StepId Trace::stepOf(EventId event) const {
    if (steps.empty()) {
        return {};
    }
    return steps.idOf(
        *std::partition_point(steps.begin(), steps.end() - 1, [&](const Step& step) { return step.event < event; }));
}

Placement Trace::placementAt(TensorId tensor, EventId event) const {
    if (const MoveId move = lastUpTo(movesByTensor_[tensor], moves, event)) {
        return moves[move].placement;
    }
    return {tensors[tensor].layout, tensors[tensor].storage};
}

std::int64_t Trace::versionAt(TensorId tensor, EventId event) const {
    const TensorRecord& record = tensors[tensor];
    const WriteId bump = lastUpTo(bumpsOf(record.counter), writes, std::max(event, record.born));
    return std::max(bump ? writes[bump].version : 0, record.firstVersion);
}

Array Trace::valueAt(TensorId tensor, EventId event) const {
    event = std::max(event, tensors[tensor].born);
    const Placement placement = placementAt(tensor, event);
    const WriteId write = lastUpTo(writesTo(placement.storage), writes, event);
    return {layouts[placement.layout], write ? writes[write].values : storages[placement.storage].values};
}

const PlannedNode* Trace::planned(CallId call, NodeId node) const {
    const std::vector<PlannedNode>& plan = calls[call].plan;
    const auto found =
        std::partition_point(plan.begin(), plan.end(), [&](const PlannedNode& entry) { return entry.node < node; });
    return found != plan.end() && found->node == node ? &*found : nullptr;
}

FailureId Trace::fatalFailure() const {
    const auto found = std::find_if(failures.rbegin(), failures.rend(),
                                    [](const Failure& failure) { return failure.outcome == Outcome::Fatal; });
    return found == failures.rend() ? FailureId() : failures.idOf(*found);
}

} // namespace retrograde
