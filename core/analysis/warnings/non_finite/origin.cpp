#include "core/analysis/warnings/non_finite/origin.h"

#include "core/analysis/findings/queries.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace retrograde {
namespace {

std::uint64_t keyOf(std::uint32_t high, std::uint32_t low) {
    return std::uint64_t{high} << 32 | low;
}

bool hasInfiniteNumber(const Trace& trace, OpId op) {
    const auto arguments = trace.argumentsOf(op);
    return std::any_of(arguments.begin(), arguments.end(),
                       [](const Argument& argument) { return argument.is<double>() && std::isinf(argument.real()); });
}

} // namespace

BirthFinder::BirthFinder(const Trace& trace)
    : trace_(trace), lastBad_(trace.writes.size()), lastWhole_(trace.writes.size()) {
    std::vector<WriteId> previous(trace.storages.size());
    for (const WriteRecord& write : trace.writes) {
        const WriteId id = trace.writes.idOf(write);
        const WriteId before = std::exchange(previous[write.storage.index], id);
        const bool changesValues = write.kind != WriteKind::MarkDirty && write.kind != WriteKind::Metadata;
        // The recorder flags a gradient as its node gives it, which is after the writes of the derivative.
        const bool isUnseen = write.op && trace.ops[write.op].phase == Phase::Derivative && !write.values;
        const bool whole =
            changesValues && !isUnseen && trace.layoutOf(write.through).bytes() >= trace.storages[write.storage].bytes;
        if (whole) {
            lastWhole_[id.index] = id;
        } else if (before) {
            lastWhole_[id.index] = lastWhole_[before.index];
            lastBad_[id.index] = lastBad_[before.index];
        }
        if (write.nonFinite != kFinite) {
            lastBad_[id.index] = id;
        }
    }
    findWrappedValues();
    for (const RunRecord& run : trace.runs) {
        const RunId id = trace.runs.idOf(run);
        const auto outgoing = trace.outgoingOf(id);
        const auto edges = trace.edgesOf(run.node);
        for (std::size_t i = 0; i < std::min(outgoing.size(), edges.size()); ++i) {
            if (outgoing[i] && flagsAt(outgoing[i], run.end) != kFinite) {
                madeBy_.emplace(outgoing[i], id);
                sentTo_.emplace(keyOf(run.call.index, edges[i].node.index), id);
            }
        }
    }
    // Without values, the terms of a sum of gradients have no flags. A node that was given a bad one passes it on.
    for (const RunRecord& run : trace.runs) {
        const RunId id = trace.runs.idOf(run);
        const auto isBad = [&](TensorId gradient) { return gradient && flagsAt(gradient, run.start) != kFinite; };
        if (!run.end || std::ranges::none_of(trace.incomingOf(id), isBad)) {
            continue;
        }
        const auto outgoing = trace.outgoingOf(id);
        const auto edges = trace.edgesOf(run.node);
        for (std::size_t i = 0; i < std::min(outgoing.size(), edges.size()); ++i) {
            if (outgoing[i] && !trace.valueAt(outgoing[i], run.end).hasValues()) {
                mayHaveSentTo_.emplace(keyOf(run.call.index, edges[i].node.index), id);
            }
        }
    }
    for (const UnpackRecord& unpack : trace.unpacks) {
        if (unpack.used && unpack.result && possibleFlagsAt(unpack.result, unpack.event) != kFinite) {
            savedFor_[unpack.run].push_back({unpack.result, unpack.event});
        }
    }
}

/// A Function of PyTorch's own wraps a shard in a DTensor, or takes one out, with no op between the two.
void BirthFinder::findWrappedValues() {
    const auto link = [&](TensorId tensor, FunctionId id) {
        const FunctionRecord& function = trace_.functions[id];
        if (tensor && !function.inputs.empty() && function.inputs[0] && function.inputs[0] < tensor &&
            passesThrough(trace_, function.stack, "torch/distributed/tensor/_api.py")) {
            wrapped_.emplace(tensor, function.inputs[0]);
        }
    };
    for (const FunctionRecord& function : trace_.functions) {
        for (const TensorId output : function.outputs) {
            link(output, trace_.functions.idOf(function));
        }
    }
}

TensorId BirthFinder::sourceOf(TensorId tensor) const {
    const auto wrapped = wrapped_.find(tensor);
    return wrapped != wrapped_.end() ? wrapped->second : trace_.tensors[tensor].source;
}

WriteId BirthFinder::lastBadWrite(TensorId tensor, EventId event) const {
    const auto writes =
        writesBetween(trace_, trace_.writesTo(trace_.placementAt(tensor, event).storage), EventId(0), event);
    const WriteId bad = writes.empty() ? WriteId() : lastBad_[writes.back().index];
    if (!bad) {
        return {};
    }
    const WriteRecord& write = trace_.writes[bad];
    const bool reaches = write.event < trace_.tensors[tensor].born
                             ? trace_.tensors[tensor].nonFinite != kFinite
                             : mayOverlap(trace_.layoutOf(tensor), trace_.layoutOf(write.through));
    return reaches ? bad : WriteId();
}

std::uint8_t BirthFinder::flagsAt(TensorId tensor, EventId event) const {
    if (!tensor) {
        return kHasNan; // What behindFailedRun() leaves in the place of the gradient.
    }
    const Placement placement = trace_.placementAt(tensor, event);
    const TensorRecord& record = trace_.tensors[placement.storage == trace_.tensors[tensor].storage
                                                    ? tensor
                                                    : trace_.storages[placement.storage].firstTensor];
    const auto writes = writesBetween(trace_, trace_.writesTo(placement.storage), record.born, event);
    if (writes.empty()) {
        return record.nonFinite;
    }
    const WriteId whole = lastWhole_[writes.back().index];
    const WriteId bad = lastBadWrite(tensor, event);
    const bool replaced = whole && trace_.writes[whole].event > record.born;
    return (replaced ? std::uint8_t{kFinite} : record.nonFinite) | (bad ? trace_.writes[bad].nonFinite : 0);
}

std::uint8_t BirthFinder::possibleFlagsAt(TensorId tensor, EventId event) const {
    std::uint8_t flags = flagsAt(tensor, event);
    while (flags == kFinite && sourceOf(tensor) && !trace_.valueAt(tensor, event).hasValues()) {
        tensor = sourceOf(tensor);
        flags = flagsAt(tensor, event);
    }
    return flags;
}

std::size_t BirthFinder::follow(TensorId gradient, CallId call, NodeId node, EventId event) {
    return follow(senderOf(gradient, call, node, event));
}

std::size_t BirthFinder::follow(TensorId value, EventId event) {
    return follow(Value{value, event});
}

Birth BirthFinder::behindFailedRun(RunId id, EventId event) {
    const RunRecord& run = trace_.runs[id];
    for (const TensorId gradient : trace_.incomingOf(id)) {
        if (gradient && flagsAt(gradient, run.start) != kFinite) {
            return births_[follow(gradient, run.call, run.node, run.start)];
        }
    }
    for (const SlotId slot : trace_.slotsOf(run.node)) {
        const Value saved{trace_.slots[slot].tensor, trace_.slots[slot].saved};
        if (saved.tensor && possibleFlagsAt(saved.tensor, saved.event) != kFinite && !isWrittenInfinity(saved)) {
            return births_[follow(saved)];
        }
    }
    return {.run = id, .event = event};
}

std::size_t BirthFinder::follow(Next start) {
    Birth birth;
    std::size_t found = births_.size();
    std::vector<std::uint64_t> path;
    for (Next next = start; !std::holds_alternative<std::monostate>(next);) {
        const auto* value = std::get_if<Value>(&next);
        const std::uint64_t key = value != nullptr
                                      ? keyOf(value->tensor.index, lastBadWrite(value->tensor, value->event).index)
                                      : keyOf(TensorId::kNone, std::get<RunId>(next).index);
        if (const auto [known, isNew] = seen_.try_emplace(key, births_.size()); !isNew) {
            found = known->second;
            break;
        }
        path.push_back(key);
        next = value != nullptr ? stepFrom(*value, birth) : stepFrom(std::get<RunId>(next), birth);
    }
    for (const std::uint64_t key : path) {
        seen_[key] = found;
    }
    if (found == births_.size()) {
        births_.push_back(birth);
    }
    return found;
}

BirthFinder::Next BirthFinder::senderOf(TensorId gradient, CallId call, NodeId node, EventId event) const {
    if (const auto sender = sentTo_.find(keyOf(call.index, node.index)); sender != sentTo_.end()) {
        return sender->second;
    }
    if (const auto sender = mayHaveSentTo_.find(keyOf(call.index, node.index)); sender != mayHaveSentTo_.end()) {
        return sender->second;
    }
    return Value{gradient, event};
}

std::vector<NodeId> BirthFinder::sendersTo(RunId run) const {
    std::vector<NodeId> senders;
    for (const PlannedNode& planned : trace_.calls[trace_.runs[run].call].plan) {
        if (std::ranges::count(trace_.edgesOf(planned.node), trace_.runs[run].node, &EdgeRecord::node) > 0) {
            senders.push_back(planned.node);
        }
    }
    return senders;
}

/// A NaN explains a NaN better than an infinity does.
std::optional<BirthFinder::Value> BirthFinder::worstOf(const std::vector<Value>& candidates,
                                                       std::uint8_t wanted) const {
    std::optional<Value> found;
    for (const Value& candidate : candidates) {
        const std::uint8_t flags = possibleFlagsAt(candidate.tensor, candidate.event);
        if ((flags & wanted & kHasNan) != 0) {
            return candidate;
        }
        if (flags != kFinite && (!found || isWrittenInfinity(*found))) {
            found = candidate;
        }
    }
    return found;
}

/// Whether a value's infinities go back to one that the user wrote, within a few ops.
bool BirthFinder::isWrittenInfinity(Value value) const {
    constexpr int kMostOps = 16;
    for (int depth = 0; depth < kMostOps && possibleFlagsAt(value.tensor, value.event) == kHasInf; ++depth) {
        const TensorRecord& record = trace_.tensors[value.tensor];
        const WriteId write = lastBadWrite(value.tensor, value.event);
        if (!write && record.source) {
            value = {record.source, record.born};
            continue;
        }
        const OpId op = write ? trace_.writes[write].op : record.op;
        if (!op || record.origin == Origin::Number || hasInfiniteNumber(trace_, op)) {
            return true;
        }
        std::vector<TensorId> bad;
        forEachInput(trace_, op, [&](std::size_t, TensorId input) {
            if (possibleFlagsAt(input, trace_.ops[op].start) != kFinite) {
                bad.push_back(input);
            }
        });
        if (bad.empty()) {
            return false;
        }
        value = {bad.front(), trace_.ops[op].start};
    }
    return false;
}

BirthFinder::Next BirthFinder::stepFrom(RunId id, Birth& birth) const {
    const RunRecord& run = trace_.runs[id];
    std::vector<Value> sent;
    for (const TensorId gradient : trace_.outgoingOf(id)) {
        if (gradient) {
            sent.push_back({gradient, run.end});
        }
    }
    std::vector<Value> received;
    for (const TensorId gradient : trace_.incomingOf(id)) {
        if (gradient) {
            received.push_back({gradient, run.start});
        }
    }
    if (const auto incoming = worstOf(received, kHasNan)) {
        const std::uint64_t key = keyOf(run.call.index, run.node.index);
        const bool isSent = sentTo_.contains(key) || mayHaveSentTo_.contains(key);
        std::vector<NodeId> senders =
            isSent || trace_.valueAt(incoming->tensor, run.start).hasValues() ? std::vector<NodeId>() : sendersTo(id);
        if (senders.size() > 1) {
            birth = {.value = incoming->tensor, .event = run.start, .entry = id, .suspects = std::move(senders)};
            return {};
        }
        return senderOf(incoming->tensor, run.call, run.node, run.start);
    }
    // Without values, a sum of gradients has no flags of its own.
    const auto sender = sentTo_.find(keyOf(run.call.index, run.node.index));
    if (sender != sentTo_.end() && !received.empty() && !trace_.valueAt(received[0].tensor, run.start).hasValues()) {
        return sender->second;
    }
    const Value result = *worstOf(sent, kHasNan);
    birth = {.run = id, .value = result.tensor, .event = run.end, .entry = id, .entryGradient = result.tensor};
    if (trace_.nodes[run.node].kind == NodeKind::Function) {
        return stepFrom(result, birth);
    }
    const auto saved = savedFor_.find(id);
    const auto cause = saved != savedFor_.end() ? worstOf(saved->second, kHasNan) : std::nullopt;
    if (cause && isWrittenInfinity(*cause)) {
        birth.mask = cause->tensor;
    } else if (cause) {
        return *cause;
    }
    return {};
}

BirthFinder::Next BirthFinder::stepFrom(Value value, Birth& birth) const {
    const TensorRecord& record = trace_.tensors[value.tensor];
    if (const auto maker = madeBy_.find(value.tensor); maker != madeBy_.end() && maker->second != birth.run) {
        return maker->second;
    }
    const WriteId write = lastBadWrite(value.tensor, value.event);
    if (const StorageId storage = trace_.placementAt(value.tensor, value.event).storage;
        !write && storage != record.storage) {
        return Value{trace_.storages[storage].firstTensor, value.event};
    }
    if (const TensorId whole = sourceOf(value.tensor);
        whole != record.source && possibleFlagsAt(whole, record.born) != kFinite) {
        return Value{whole, record.born};
    }
    if (!write && record.source) {
        return Value{record.source, record.born};
    }
    if (const OpId op = write ? trace_.writes[write].op : record.op) {
        return stepFrom(op, value, birth);
    }
    if (!birth.run || record.born < trace_.runs[birth.run].start) {
        birth = {.input = value.tensor,
                 .write = write && trace_.writes[write].kind == WriteKind::External ? write : WriteId(),
                 .value = value.tensor,
                 .event = write ? trace_.writes[write].event : record.born,
                 .entry = birth.entry,
                 .entryGradient = birth.entryGradient};
    }
    return {};
}

BirthFinder::Next BirthFinder::stepFrom(OpId id, Value result, Birth& birth) const {
    const OpRecord& op = trace_.ops[id];
    std::vector<Value> inputs;
    forEachInput(trace_, id, [&](std::size_t position, TensorId input) {
        if (readsValuesOf(trace_, id, position)) {
            inputs.push_back({input, op.start});
        }
    });
    const std::uint8_t flags = flagsAt(result.tensor, result.event);
    const auto cause = worstOf(inputs, flags);
    const bool fromMask = cause && (flags & kHasNan) != 0 && isWrittenInfinity(*cause);
    if (cause && !fromMask) {
        return *cause;
    }
    const bool inDerivative = op.phase == Phase::Derivative && op.run;
    birth = {.run = inDerivative ? op.run : RunId(),
             .op = inDerivative ? OpId() : id,
             .value = result.tensor,
             .event = op.end,
             .mask = fromMask ? cause->tensor : TensorId(),
             .entry = birth.entry,
             .entryGradient = birth.entryGradient};
    return {};
}

} // namespace retrograde
