#include "core/analysis/findings/regions.h"

#include <algorithm>

namespace retrograde {

const Region* regionOf(const Trace& trace, FunctionId function) {
    const Compilation* compilation = trace.program->compilation.get();
    const RegionCall* call =
        compilation != nullptr && function ? compilation->callOf(trace.functions[function].instruction) : nullptr;
    return call != nullptr ? &compilation->regions[call->region] : nullptr;
}

const Region* regionOf(const Trace& trace, NodeId node) {
    return node ? regionOf(trace, trace.nodes[node].function) : nullptr;
}

RegionOp regionOpOf(const Trace& trace, OpId op) {
    const Compilation* compilation = trace.program->compilation.get();
    return compilation != nullptr && op && trace.ops[op].instruction ? compilation->opOf(trace.ops[op].instruction)
                                                                     : RegionOp();
}

const RegionSlot* regionSlotOf(const Trace& trace, SlotId slot) {
    const Region* region = slot ? regionOf(trace, trace.slots[slot].node) : nullptr;
    if (region == nullptr) {
        return nullptr;
    }
    const std::span<const SlotId> slots = trace.slotsOf(trace.slots[slot].node);
    const auto position = static_cast<std::size_t>(std::ranges::find(slots, slot) - slots.begin());
    return position < region->slots.size() ? &region->slots[position] : nullptr;
}

StackId readerOf(const Trace& trace, SlotId slot) {
    const RegionSlot* saved = regionSlotOf(trace, slot);
    const Region* region = saved != nullptr ? regionOf(trace, trace.slots[slot].node) : nullptr;
    if (region == nullptr || !region->backward) {
        return {};
    }
    for (const GraphOp& op : region->backward->ops) {
        bool reads = false;
        op.forEachInput([&](Register input) { reads = reads || input == saved->received; });
        if (reads && op.site) {
            return region->stackOf(op);
        }
    }
    return {};
}

} // namespace retrograde
