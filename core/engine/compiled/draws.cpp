#include "core/engine/compiled/draws.h"

#include "core/ops/ops.h"

#include <algorithm>

namespace retrograde {
namespace {

std::vector<const GraphOp*> randomOpsOf(const CompiledGraph& graph) {
    std::vector<const GraphOp*> found;
    for (const GraphOp& op : graph.ops) {
        if ((factsOf(op.name).has(kRandom) || op.name == "prims::inductor_random") && !op.outputs.empty() &&
            op.outputs[0]) {
            found.push_back(&op);
        }
    }
    return found;
}

Array savedFor(const RegionCall& call, Register value) {
    const auto found = std::ranges::find(call.drawn, value, &std::pair<Register, Array>::first);
    return found == call.drawn.end() ? Array() : found->second;
}

/// The draw itself if it was saved. Otherwise, if a comparison of it was, zeros and ones that compare alike.
Array drawOf(const GraphOp& compiled, const GraphOp& wanted, const CompiledGraph& forward, const RegionCall& call) {
    Array draw = savedFor(call, compiled.outputs[0]);
    Register carrier = compiled.outputs[0];
    for (const GraphOp& op : forward.ops) {
        if (draw.hasValues() || op.outputs.empty() || op.operands.empty() || op.operands[0] != Operand(carrier)) {
            continue;
        }
        const bool isBelow = op.name == "lt.Scalar" || op.name == "le.Scalar";
        const bool isComparison = isBelow || op.name == "gt.Scalar" || op.name == "ge.Scalar";
        const bool isConversion =
            op.name == "prims::convert_element_type" || op.name == "copy" || op.name == "_to_copy";
        carrier = isConversion ? op.outputs[0] : carrier;
        draw = isComparison || isConversion ? savedFor(call, op.outputs[0]) : Array();
        if (isBelow && draw.hasValues() && !wanted.name.str().starts_with("bernoulli")) {
            std::vector<double> flipped = draw.toDoubles();
            std::ranges::transform(flipped, flipped.begin(), [](double kept) { return 1 - kept; });
            draw = Array::fromDoubles(draw.sizes, DType::Bool, flipped);
        }
    }
    return draw;
}

} // namespace

std::unordered_map<const GraphOp*, Array> drawsFor(const CompiledGraph& graph, const Region& region,
                                                   const RegionCall& call) {
    const std::vector<const GraphOp*> wanted = randomOpsOf(graph);
    const std::vector<const GraphOp*> compiled = randomOpsOf(region.forward);
    std::unordered_map<const GraphOp*, Array> draws;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
        const Layout& layout = graph.values[wanted[i]->outputs[0]].array;
        const Array draw =
            wanted.size() == compiled.size() ? drawOf(*compiled[i], *wanted[i], region.forward, call) : Array();
        draws[wanted[i]] =
            draw.hasValues() && draw.sizes == layout.sizes ? draw.packed(layout.dtype) : Array::shapeOnly(layout);
    }
    return draws;
}

} // namespace retrograde
