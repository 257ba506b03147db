#include "core/analysis/inspection/modules.h"

#include "core/analysis/findings/queries.h"

#include <algorithm>

namespace retrograde {

IterationId nearestKeptIteration(const Trace& trace, std::int64_t number) {
    IterationId nearest;
    const auto distance = [&](const IterationRecord& each) { return std::abs(each.number - number); };
    for (const IterationRecord& each : trace.iterations) {
        const std::size_t op = firstOpFrom(trace, each.first);
        const bool hasOps = op < trace.ops.size() && trace.ops[OpId(op)].start <= each.last;
        if (hasOps && (!nearest || distance(each) < distance(trace.iterations[nearest]))) {
            nearest = trace.iterations.idOf(each);
        }
    }
    return nearest;
}

StepId stepShowing(const Trace& trace, IterationId iteration, std::string_view path) {
    const IterationRecord& record = trace.iterations[iteration];
    const std::span<const Step> steps(std::ranges::lower_bound(trace.steps, record.first, {}, &Step::event),
                                      std::ranges::upper_bound(trace.steps, record.last, {}, &Step::event));
    const auto isInModule = [&](const Step& step) {
        return isWithin(trace.sources().moduleOf(step.stack).str(), path);
    };
    const auto receivesGradient = [&](const Step& step) {
        if (path.empty() || step.kind != StepKind::Node) {
            return path.empty() && step.kind == StepKind::CallStart;
        }
        const NodeRecord& node = trace.nodes[trace.runs[RunId(step.subject)].node];
        const bool isLeaf = node.kind == NodeKind::AccumulateGrad;
        return isLeaf ? isWithin(trace.tensors[node.tensor].name.str(), path) : isInModule(step);
    };
    auto found = std::ranges::find_if(steps, receivesGradient);
    if (found == steps.end()) {
        found = std::ranges::find_if(steps,
                                     [&](const Step& step) { return step.kind == StepKind::Op && isInModule(step); });
    }
    return found == steps.end() ? StepId() : trace.steps.idOf(*found);
}

} // namespace retrograde
