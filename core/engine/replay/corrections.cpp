#include "core/engine/replay/corrections.h"

#include "core/trace/gap_kind.h"

#include <algorithm>

namespace retrograde {
namespace {

/// A version further ahead than this is taken over without a record of each write.
constexpr std::int64_t kMaxUnseenWrites = 64;
/// Early recordings know that there was a NaN or an infinity, though not which.
constexpr std::uint8_t kEitherNonFinite = kHasNan | kHasInf;

/// Whether the engine's flags say what PyTorch's do. Beside a NaN, the recorder does not look for infinities.
bool fits(std::uint8_t ours, std::uint8_t seen) {
    return seen == kHasInf ? ours == kHasInf : (ours & seen) != 0;
}

/// A tensor that the recorder has not flagged may not have been looked at, so it keeps the engine's flags.
void adopt(std::uint8_t& ours, std::uint8_t seen) {
    if (seen != kFinite && !fits(ours, seen)) {
        ours = seen;
    }
}

/// The strides stay, since later views may spell them out.
void moveToOwnStorage(Runtime& runtime, const Tensor& view, const Array& values) {
    Layout layout = view.layout();
    layout.offset = 0;
    const Array own = Array::zeros({layout.extent()}, layout.dtype).viewed(layout);
    copyInto(own, values);
    const Tensor room = runtime.makeTensor(own, Origin::Input);
    runtime.trace().storages[room.variable()->storage->id].bytes = 0;
    runtime.move(view, room.variable()->storage, room.variable()->layout);
}

/// Puts recorded values into a tensor without a write: they are what it should have held all along.
/// Returns false if they do not fit.
bool reloadValues(const Tensor& tensor, const Array& values) {
    if (!values.hasValues() || values.sizes != tensor.sizes() || values.dtype != tensor.dtype()) {
        return false;
    }
    const Variable& variable = *tensor.variable();
    Storage& storage = *variable.storage;
    const bool isWhole = tensor.layout().isDense() && tensor.numel() == storage.elementsOf(tensor.dtype());
    if (isWhole && values.layout() == tensor.layout()) {
        storage.buffer = values.buffer;
        return true;
    }
    if (!isWhole && !storage.buffer) {
        return false;
    }
    storage.buffer = isWhole ? Array::empty(tensor.layout()).buffer : storage.buffer->copy();
    copyInto(variable.array(), values);
    return true;
}

} // namespace

void Corrections::reload(const Observation& observation) {
    for (const ObservedValues& reload : observation.reloads) {
        const Tensor& tensor = registers_[reload.tensor];
        if (!tensor) {
            continue;
        }
        if (reload.isResumed) {
            resume(tensor, reload);
        }
        if (reload.seen.nonFinite != kFinite) {
            const WriteId write = lastWriteTo(tensor.variable()->storage->id);
            adopt(write ? trace_.writes[write].nonFinite : trace_.tensors[tensor.id()].nonFinite,
                  reload.seen.nonFinite);
        }
        if (runtime_.options.shapesOnly) {
            continue;
        }
        const Array values = reload.seen.values();
        if (reloadValues(tensor, values)) {
            showInTrace(*tensor.variable()->storage);
        } else if (reload.isPart && values.hasValues() && values.sizes == tensor.sizes()) {
            moveToOwnStorage(runtime_, tensor, values);
        }
    }
}

void Corrections::fillIn(const Tensor& tensor, const ObservedTensor& seen) {
    if (tensor && !tensor.hasValues() && !runtime_.options.shapesOnly && reloadValues(tensor, seen.values())) {
        showInTrace(*tensor.variable()->storage);
    }
}

void Corrections::resume(const Tensor& tensor, const ObservedValues& reload) {
    Variable& variable = *tensor.variable();
    const std::int64_t seen = reload.seen.isInference ? -1 : reload.seen.version;
    if (const std::int64_t missed = links_.missedWrites(tensor, seen); missed != 0) {
        const Scoped kept(trace_.tensors[variable.id].firstVersion, 0U);
        runtime_.setFirstVersion(tensor,
                                 static_cast<std::uint32_t>(tensor.version() + std::max<std::int64_t>(missed, 0)));
        links_.alignVersion(tensor, seen);
    }
    if (!reload.seen.values().hasValues()) {
        variable.storage->buffer = nullptr;
    }
    if (!variable.gradFn.node && !variable.base) {
        variable.grad = reload.gradient ? registers_[reload.gradient] : Tensor();
    }
}

WriteId Corrections::lastWriteTo(StorageId storage) {
    for (; writesSeen_ < trace_.writes.nextId(); ++writesSeen_.index) {
        lastWrites_[trace_.writes[writesSeen_].storage] = writesSeen_;
    }
    const auto found = lastWrites_.find(storage);
    return found == lastWrites_.end() ? WriteId() : found->second;
}

/// The trace is to show the values that the run went on with.
void Corrections::showInTrace(const Storage& storage) {
    if (const WriteId write = lastWriteTo(storage.id)) {
        trace_.writes[write].values = storage.buffer;
    } else {
        trace_.storages[storage.id].values = storage.buffer;
    }
}

void Corrections::adoptVersions(const Observation& observation, const Values& arguments) {
    forEachSeenVersion(observation, arguments,
                       [&](const Tensor& tensor, std::int64_t seen) { adoptVersion(tensor, seen); });
}

void Corrections::adoptVersion(const Tensor& tensor, std::int64_t seen) {
    const std::int64_t missed = links_.missedWrites(tensor, seen);
    if (missed == 0) {
        return;
    }
    for (std::int64_t i = 0; i < std::min(missed, kMaxUnseenWrites); ++i) {
        runtime_.recordWrite(tensor, WriteKind::InPlace);
    }
    links_.alignVersion(tensor, seen);
}

void Corrections::adoptResults(const Observation& observation, const Tensors& outputs, const Links::NodePairs& nodes) {
    for (const ObservedValues& target : observation.written) {
        const Tensor& tensor = registers_[target.tensor];
        const ObservedTensor& seen = target.seen;
        if (!tensor) {
            continue;
        }
        adoptVersion(tensor, seen.isInference ? -1 : seen.version);
        const bool isLastWritten = !trace_.writes.empty() && trace_.writes.back().through == tensor.id();
        if (isLastWritten) {
            adopt(trace_.writes.back().nonFinite, seen.nonFinite);
        }
    }
    for (std::size_t i = 0; i < std::min(outputs.size(), observation.outputs.size()); ++i) {
        const Tensor& made = outputs[i];
        const ObservedTensor& seen = observation.outputs[i];
        if (!made || !seen.exists || !observation.hasFreshResults()) {
            continue;
        }
        trace_.storages[made.variable()->storage->id].device = seen.device;
        adopt(trace_.tensors[made.id()].nonFinite, seen.nonFinite);
    }
    for (const auto& [seen, node] : nodes) {
        if (node && trace_.nodes[node].kind != NodeKind::Opaque) {
            trace_.nodes[node].name = seen->name;
        }
    }
}

void Corrections::adoptNonFinite(const ObservedBackward& seen, const Links::Orders& orders, const TraceMark& mark) {
    const auto isFlagged = [](const ObservedRun& run) { return run.nonFinite != kFinite || !run.births.empty(); };
    if (std::ranges::none_of(seen.order, isFlagged)) {
        return;
    }
    // Where the orders part, or leave nodes out, runs are known by their nodes' keys and leaves.
    std::unordered_map<NodeId, ObservedRun> byNode;
    std::unordered_map<TensorId, std::uint8_t> byLeaf;
    for (std::size_t i = 0; i < orders.agreeing; ++i) {
        // With several threads, a place in the order does not say whose AccumulateGrad it is.
        if (const RunRecord& run = trace_.runs[orders.ours[i]]; !run.accumulated || !links_.hasDeviceThreads()) {
            byNode.emplace(run.node, *orders.theirs[i]);
        }
    }
    for (const ObservedRun& run : seen.order) {
        byNode.emplace(links_.nodeOf(run.key), run);
    }
    for (const ObservedValues& gradient : seen.gradients) {
        byLeaf.emplace(registers_[gradient.tensor].id(), gradient.seen.nonFinite);
    }
    for (RunId id = mark.run; id < trace_.runs.nextId(); ++id.index) {
        const RunRecord& run = trace_.runs[id];
        if (run.call != mark.call) {
            continue;
        }
        if (const auto known = byNode.find(run.node); known != byNode.end()) {
            flagReceived(id, known->second.nonFinite);
            flagBirths(id, known->second);
        } else if (run.accumulated) {
            flagReceived(id, byLeaf[trace_.nodes[run.node].tensor]);
        }
    }
}

void Corrections::flagReceived(RunId run, std::uint8_t seen) {
    if (seen == kFinite) {
        return;
    }
    std::vector<TensorId> gradients(trace_.incomingOf(run).begin(), trace_.incomingOf(run).end());
    std::erase(gradients, TensorId());
    const auto isFlagged = [&](TensorId gradient) { return fits(trace_.tensors[gradient].nonFinite, seen); };
    if (std::ranges::none_of(gradients, isFlagged)) {
        for (const TensorId gradient : gradients) {
            adopt(trace_.tensors[gradient].nonFinite, seen);
        }
        if (seen == kEitherNonFinite) {
            trace_.addGap({GapKind::MissingValues, trace_.calls[trace_.runs[run].call].stack, {}});
        }
    }
    if (const TensorId accumulated = trace_.runs[run].accumulated) {
        adopt(trace_.tensors[accumulated].nonFinite, seen);
    }
}

void Corrections::flagBirths(RunId run, const ObservedRun& seen) {
    const std::span<const TensorId> outgoing = trace_.outgoingOf(run);
    for (const auto& [edge, nonFinite] : seen.births) {
        if (edge < outgoing.size() && outgoing[edge]) {
            adopt(trace_.tensors[outgoing[edge]].nonFinite, nonFinite);
        }
    }
}

void Corrections::adoptGradients(const ObservedBackward& seen, bool wasFollowed) {
    for (const ObservedValues& observed : seen.gradients) {
        const Tensor& leaf = registers_[observed.tensor];
        if (!leaf) {
            continue;
        }
        Tensor& gradient = leaf.variable()->grad;
        if (!gradient && !wasFollowed) {
            gradient = runtime_.makeTensor(Array::shapeOnly(leaf.layout().denseLike()), Origin::Input);
        }
        const bool isOurs = wasFollowed && !seen.reduced && gradient && gradient.hasValues();
        if (gradient && !isOurs && !runtime_.options.shapesOnly) {
            reloadValues(gradient, observed.seen.values());
        }
    }
}

void Corrections::endDrift(const Observation& observation, const Tensors& outputs) {
    for (const ObservedValues& observed : observation.backward->gradients) {
        if (const Tensor& leaf = registers_[observed.tensor]; leaf && leaf.variable()->grad) {
            reloadValues(leaf.variable()->grad, observed.seen.values());
        }
    }
    for (std::size_t i = 0; i < std::min(outputs.size(), observation.outputs.size()); ++i) {
        if (outputs[i]) {
            reloadValues(outputs[i], observation.outputs[i].values());
        }
    }
}

void Corrections::retract(FailureId failure) {
    if (failure != FailureId(trace_.failures.size() - 1)) {
        return;
    }
    const StepId step = trace_.failures.back().step;
    if (trace_.steps[step].kind == StepKind::Failure) {
        if (step != StepId(trace_.steps.size() - 1)) {
            return;
        }
        trace_.steps.pop_back();
    }
    trace_.failures.pop_back();
}

void conform(Array& result, const ObservedTensor& observed, bool takesValues, bool isFresh) {
    if (!observed.exists || observed.array.sizes != result.sizes) {
        return;
    }
    Layout layout = result;
    if (isFresh && observed.array.isDense() && observed.array.offset == 0) {
        layout.strides = observed.array.strides;
    }
    if (takesValues || layout.strides != result.strides) {
        const Array source = takesValues ? observed.values() : result;
        layout.offset = 0;
        result = source.hasValues() ? Array::empty(layout) : Array::shapeOnly(layout);
        copyInto(result, source);
    }
}

} // namespace retrograde
