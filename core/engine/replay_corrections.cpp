#include "core/engine/replay_corrections.h"

#include "core/engine/replay_opaque.h"

namespace retrograde {
namespace {

/// Turns a tensor's last writes into ones that no version check sees.
void rewind(Runtime& runtime, const Tensor& tensor, std::uint32_t count) {
    Trace& trace = runtime.trace();
    const CounterId counter = tensor.variable()->counter;
    const std::uint32_t version = runtime.version(counter) - std::min(count, runtime.version(counter));
    std::uint32_t left = runtime.version(counter) - version;
    for (auto write = trace.writes.rbegin(); write != trace.writes.rend() && left > 0; ++write) {
        if (write->counter == counter) {
            left -= write->kind != WriteKind::Unchecked && write->kind != WriteKind::External ? 1 : 0;
            write->kind = write->kind == WriteKind::External ? write->kind : WriteKind::Unchecked;
            write->version = version;
        }
    }
    const std::uint32_t firstVersion = trace.tensors[tensor.id()].firstVersion;
    runtime.setFirstVersion(tensor, version);
    trace.tensors[tensor.id()].firstVersion = std::min(firstVersion, version);
}

} // namespace

void Corrections::apply(Runtime& runtime, const Observation& observation, const std::vector<Tensor>& registers) {
    for (const auto& [held, seen] : observation.reloads) {
        const Tensor& tensor = registers[held.index];
        if (tensor && !seen.exists) {
            rewind(runtime, tensor, static_cast<std::uint32_t>(seen.version));
        } else if (tensor && !runtime.options.shapesOnly) {
            reload(runtime, tensor, seen.values());
        }
    }
}

void Corrections::reload(Runtime& runtime, const Tensor& tensor, const Array& values) {
    if (!reloadValues(tensor, values)) {
        return;
    }
    // The trace is to show the values that the run went on with.
    Trace& trace = runtime.trace();
    for (; writesSeen_ < trace.writes.size(); ++writesSeen_) {
        lastWrites_[trace.writes[WriteId(writesSeen_)].storage] = WriteId(writesSeen_);
    }
    const Storage& storage = *tensor.variable()->storage;
    const auto write = lastWrites_.find(storage.id);
    (write == lastWrites_.end() ? trace.storages[storage.id].values : trace.writes[write->second].values) =
        storage.buffer;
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
