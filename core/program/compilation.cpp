#include "core/program/compilation.h"

#include <algorithm>

namespace retrograde {

Table<Register, int> CompiledGraph::makers() const {
    Table<Register, int> found;
    found.assign(values.size(), -1);
    for (int position = 0; position < std::ssize(ops); ++position) {
        for (const Register output : ops[position].outputs) {
            if (output && output != ops[position].target) {
                found[output] = position;
            }
        }
    }
    return found;
}

Table<Register, Register> CompiledGraph::owners() const {
    Table<Register, Register> found;
    while (found.size() < values.size()) {
        found.add(found.nextId());
    }
    for (const GraphOp& op : ops) {
        const bool isAlias = op.isView && !op.operands.empty() && op.operands[0].isTensor();
        for (const Register output : isAlias ? op.outputs : Registers()) {
            if (output) {
                found[output] = found[op.operands[0].tensor()];
            }
        }
    }
    return found;
}

Register CompiledGraph::find(Symbol name) const {
    const auto found = std::ranges::find(values, name, &GraphValue::name);
    return found == values.end() ? Register() : values.idOf(*found);
}

Register Region::tangentInput(std::size_t position) const {
    return backward ? backward->inputs[backward->inputs.size() - tangents.size() + position] : Register();
}

const RegionCall* Compilation::callOf(InstructionId function) const {
    const auto found = std::ranges::lower_bound(calls, function, {}, &RegionCall::function);
    return found != calls.end() && found->function == function ? &*found : nullptr;
}

RegionOp Compilation::opOf(InstructionId instruction) const {
    // A call's Function is added after its ops.
    const auto call = std::ranges::lower_bound(calls, instruction, {}, &RegionCall::function);
    if (call == calls.end()) {
        return {};
    }
    const Region& region = regions[call->region];
    const auto among = [&](const std::vector<InstructionId>& ids, const CompiledGraph& graph) {
        const auto found = std::ranges::lower_bound(ids, instruction);
        const bool isThere = found != ids.end() && *found == instruction;
        return isThere ? RegionOp{&*call, &region, &graph, &graph.ops[found - ids.begin()]} : RegionOp();
    };
    const RegionOp forward = among(call->forwardOps, region.forward);
    return forward || !region.backward ? forward : among(call->backwardOps, *region.backward);
}

} // namespace retrograde
