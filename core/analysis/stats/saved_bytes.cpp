#include "core/analysis/stats/saved_bytes.h"

#include <algorithm>
#include <numeric>

namespace retrograde::stats {
namespace {

/// A parameter's storage starts life as the result of `empty`, so its first tensor does not tell.
bool holdsParameter(const Trace& trace, StorageId storage) {
    return std::ranges::any_of(trace.aliasesOf(storage),
                               [&](TensorId alias) { return trace.tensors[alias].isParameter; });
}

} // namespace

std::vector<std::int64_t> savedBytesByStep(const Trace& trace) {
    std::vector<std::int64_t> change(trace.steps.size());
    const auto add = [&](EventId event, std::int64_t bytes) {
        if (event <= trace.steps.back().event) {
            change[trace.stepOf(event).index] += bytes;
        }
    };
    for (const StorageRecord& storage : trace.storages) {
        if (holdsParameter(trace, trace.storages.idOf(storage))) {
            continue;
        }
        std::optional<EventId> heldUntil;
        for (const SlotId id : trace.slotsOn(trace.storages.idOf(storage))) {
            const SlotRecord& slot = trace.slots[id];
            if (slot.keeping != Keeping::Checked) {
                continue;
            }
            if (heldUntil && *heldUntil < slot.saved) {
                add(*std::exchange(heldUntil, std::nullopt), -storage.bytes);
            }
            if (!heldUntil) {
                add(slot.saved, storage.bytes);
            }
            heldUntil = std::max(heldUntil.value_or(slot.saved), std::min(slot.released, trace.nodes[slot.node].died));
        }
        if (heldUntil) {
            add(*heldUntil, -storage.bytes);
        }
    }
    std::partial_sum(change.begin(), change.end(), change.begin());
    return change;
}

std::map<std::string, std::int64_t> savedBytesByModule(const Trace& trace) {
    std::map<std::string, std::int64_t> modules;
    const auto last =
        std::find_if(trace.calls.rbegin(), trace.calls.rend(), [](const CallRecord& call) { return !call.outer; });
    const EventId now = last == trace.calls.rend() ? trace.lastEvent : last->start;
    const auto isHeld = [&](SlotId id) {
        const SlotRecord& slot = trace.slots[id];
        return slot.keeping == Keeping::Checked && slot.saved <= now &&
               std::min(slot.released, trace.nodes[slot.node].died) > now;
    };
    for (const StorageRecord& storage : trace.storages) {
        const auto slots = trace.slotsOn(trace.storages.idOf(storage));
        const auto holder = std::ranges::find_if(slots, isHeld);
        if (holder == slots.end() || holdsParameter(trace, trace.storages.idOf(storage))) {
            continue;
        }
        const std::string& path = trace.sources().moduleOf(trace.slots[*holder].stack).str();
        for (std::size_t end = path.size(); end != std::string::npos && end > 0; end = path.rfind('.', end - 1)) {
            modules[path.substr(0, end)] += storage.bytes;
        }
    }
    return modules;
}

} // namespace retrograde::stats
