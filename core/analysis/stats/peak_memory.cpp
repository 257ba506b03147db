#include "core/analysis/stats/peak_memory.h"

#include "core/analysis/findings/queries.h"
#include "core/trace/iterations.h"

#include <algorithm>
#include <map>

namespace retrograde::stats {
namespace {

std::optional<IterationPhase> phaseAt(const Trace& trace, EventId event) {
    const IterationId id = iterationHolding(trace, event);
    if (!id) {
        return std::nullopt;
    }
    const std::vector<PhaseRecord>& phases = trace.iterations[id].phases;
    return std::ranges::partition_point(phases, [&](const PhaseRecord& phase) { return phase.last < event; })->phase;
}

/// Whether the run computes it, as opposed to being given it or drawing it as data.
bool isComputed(const Trace& trace, const StorageRecord& storage, bool hasGraph) {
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
    return hasOperand && (phase != IterationPhase::SetUp || !hasGraph);
}

void addToModules(std::map<std::string, ModuleMemory>& modules, std::string_view path, std::int64_t bytes) {
    modules[std::string(path)].bytes += bytes;
    for (std::size_t end = path.size(); end != std::string_view::npos && end > 0; end = path.rfind('.', end - 1)) {
        modules[std::string(path.substr(0, end))].totalBytes += bytes;
    }
}

} // namespace

PeakMemory peakMemory(const Trace& trace) {
    std::vector<const StorageRecord*> counted;
    std::vector<std::pair<EventId, std::int64_t>> changes;
    for (const StorageRecord& storage : trace.storages) {
        if (isComputed(trace, storage, !trace.nodes.empty())) {
            counted.push_back(&storage);
            changes.emplace_back(storage.born, storage.bytes);
            changes.emplace_back(storage.died, -storage.bytes);
        }
    }
    std::ranges::stable_sort(changes);
    PeakMemory peak;
    std::int64_t alive = 0;
    for (const auto& [event, bytes] : changes) {
        alive += bytes;
        if (alive > peak.bytes) {
            peak.bytes = alive;
            peak.event = event;
        }
    }

    std::map<std::string, ModuleMemory> modules;
    for (const StorageRecord* storage : counted) {
        if (storage->born > peak.event || storage->died <= peak.event) {
            continue;
        }
        const OpRecord& op = trace.ops[trace.tensors[storage->firstTensor].op];
        const Symbol module = trace.sources().moduleOf(op.stack);
        if (op.phase == Phase::Derivative) {
            peak.gradients += storage->bytes;
        } else if (!module.empty()) {
            addToModules(modules, module.str(), storage->bytes);
        } else if (phaseAt(trace, op.start) == IterationPhase::Update) {
            peak.updates += storage->bytes;
        } else {
            peak.outsideModules += storage->bytes;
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
