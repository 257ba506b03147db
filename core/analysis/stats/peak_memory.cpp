#include "core/analysis/stats/peak_memory.h"

#include "core/analysis/findings/queries.h"
#include "core/trace/iterations.h"

#include <algorithm>
#include <map>

namespace retrograde::stats {
namespace {

/// Whether the run computes it, as opposed to being given it or drawing it as data.
bool isComputed(const Trace& trace, const StorageRecord& storage) {
    const TensorRecord& tensor = trace.tensors[storage.firstTensor];
    if (tensor.origin != Origin::Op || !tensor.op) {
        return false;
    }
    const OpRecord& op = trace.ops[tensor.op];
    const std::optional<IterationPhase> phase = phaseAt(trace, op.start);
    if (op.run || phase == IterationPhase::Update || !trace.sources().moduleOf(op.stack).empty()) {
        return true;
    }
    bool hasOperand = false;
    forEachInput(trace, tensor.op, [&](std::size_t, TensorId) { hasOperand = true; });
    return hasOperand && (phase != IterationPhase::SetUp || trace.nodes.empty());
}

void addToModules(std::map<std::string, ModuleMemory>& modules, std::string_view path, std::int64_t bytes) {
    modules[std::string(path)].bytes += bytes;
    for (std::size_t end = path.size(); end != std::string_view::npos && end > 0; end = path.rfind('.', end - 1)) {
        modules[std::string(path.substr(0, end))].totalBytes += bytes;
    }
}

} // namespace

std::vector<HeldStorage> heldAt(const Trace& trace, EventId event) {
    std::vector<HeldStorage> held;
    for (const StorageRecord& storage : trace.storages) {
        if (storage.born > event || storage.died <= event || !isComputed(trace, storage)) {
            continue;
        }
        const OpRecord& op = trace.ops[trace.tensors[storage.firstTensor].op];
        Use use = Use::Result;
        if (op.phase == Phase::Derivative) {
            use = Use::Gradient;
        } else if (trace.sources().moduleOf(op.stack).empty() && phaseAt(trace, op.start) == IterationPhase::Update) {
            use = Use::Update;
        }
        held.push_back({trace.storages.idOf(storage), use, op.stack});
    }
    return held;
}

std::vector<MemoryLevel> memoryLevels(const Trace& trace) {
    std::vector<std::pair<EventId, std::int64_t>> changes;
    for (const StorageRecord& storage : trace.storages) {
        if (isComputed(trace, storage)) {
            changes.emplace_back(storage.born, storage.bytes);
            changes.emplace_back(storage.died, -storage.bytes);
        }
    }
    std::ranges::sort(changes);
    std::vector<MemoryLevel> levels;
    std::int64_t alive = 0;
    for (const auto& [event, bytes] : changes) {
        alive += bytes;
        if (event) {
            levels.push_back({event, alive});
        }
    }
    return levels;
}

PeakMemory peakMemory(const Trace& trace) {
    PeakMemory peak;
    for (const MemoryLevel& level : memoryLevels(trace)) {
        if (level.bytes > peak.bytes) {
            peak.bytes = level.bytes;
            peak.event = level.since;
        }
    }
    std::map<std::string, ModuleMemory> modules;
    for (const HeldStorage& held : peak.event ? heldAt(trace, peak.event) : std::vector<HeldStorage>()) {
        const std::int64_t bytes = trace.storages[held.storage].bytes;
        const Symbol module = trace.sources().moduleOf(held.stack);
        if (held.use == Use::Gradient) {
            peak.gradients += bytes;
        } else if (held.use == Use::Update) {
            peak.updates += bytes;
        } else if (module.empty()) {
            peak.outsideModules += bytes;
        } else {
            addToModules(modules, module.str(), bytes);
        }
    }
    for (auto& [path, memory] : modules) {
        memory.module = path;
        peak.byModule.push_back(std::move(memory));
    }
    std::ranges::stable_sort(peak.byModule, std::greater(), &ModuleMemory::bytes);
    return peak;
}

} // namespace retrograde::stats
