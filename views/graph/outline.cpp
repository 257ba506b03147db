#include "views/graph/outline.h"

#include "core/trace/iterations.h"
#include "views/document/document.h"

#include <algorithm>

namespace retrograde::graph {
namespace {

/// In order, and without repeats.
std::vector<IterationId> iterationsOf(const Trace& trace, const Finding& finding) {
    std::vector<IterationId> iterations;
    const auto add = [&](StepId step, NodeId node) {
        if (step) {
            iterations.push_back(iterationNear(trace, trace.steps[step].event));
        }
        if (node && trace.nodes[node].kind != NodeKind::AccumulateGrad) {
            iterations.push_back(iterationNear(trace, trace.nodes[node].born));
        }
    };
    add(finding.step, finding.node);
    for (const StoryStep& told : finding.story) {
        // Where a weight was made is no reason to draw the first iteration.
        const bool isSetUp = told.step && phaseAt(trace, trace.steps[told.step].event) == IterationPhase::SetUp;
        add(isSetUp ? StepId() : told.step, told.node);
    }
    std::ranges::sort(iterations);
    iterations.erase(std::unique(iterations.begin(), iterations.end()), iterations.end());
    return iterations;
}

IterationId defaultIteration(const Trace& trace, const Finding* finding) {
    if (finding != nullptr && finding->step) {
        return iterationNear(trace, trace.steps[finding->step].event);
    }
    if (const auto told = finding != nullptr ? iterationsOf(trace, *finding) : std::vector<IterationId>();
        !told.empty()) {
        return told.back();
    }
    return iterationNear(trace, trace.calls.empty() ? trace.lastEvent : trace.calls.back().start);
}

} // namespace

std::vector<IterationId> iterationsToDraw(const Trace& trace, const Finding* finding) {
    const std::vector<IterationId> told =
        finding != nullptr ? iterationsOf(trace, *finding) : std::vector<IterationId>();
    return told.empty() ? std::vector{defaultIteration(trace, finding)} : told;
}

Outline::Outline(const Trace& trace, const Finding* finding, IterationId iteration)
    : trace(trace), iteration(iteration ? iteration : defaultIteration(trace, finding)) {
    iterations = finding != nullptr ? iterationsOf(trace, *finding) : std::vector<IterationId>();
    if (finding != nullptr && (iterations.empty() || std::ranges::binary_search(iterations, this->iteration))) {
        this->finding = *finding;
    }
    if (!this->finding || iterations.empty()) {
        iterations = {this->iteration};
    }
    findUnits(*this);
    findScopes(*this);
}

bool Outline::covers(EventId event) const {
    return std::ranges::binary_search(iterations, iterationNear(trace, event));
}

Place Outline::placeOf(NodeId node) const {
    return {lookUp(unitOfNode, node.index), Side::Backward};
}

Place Outline::placeOf(OpId op) const {
    return {lookUp(unitOfOp, op.index), Side::Forward};
}

Place Outline::placeOf(CallId call) const {
    return {lookUp(unitOfCall, call.index), Side::Backward};
}

Place Outline::placeOf(TensorId tensor) const {
    while (tensor && unitOfTensor[tensor.index] < 0) {
        tensor = trace.tensors[tensor].source;
    }
    return {lookUp(unitOfTensor, tensor.index), Side::Forward};
}

Place Outline::placeOf(StepId id) const {
    if (id.index >= trace.steps.size()) {
        return {};
    }
    for (const auto& [step, unit] : unitOfStep) {
        if (step == id) {
            return {unit, Side::Forward};
        }
    }
    const Step& step = trace.steps[id];
    switch (step.kind) {
    case StepKind::Op:
        return placeOf(OpId(step.subject));
    case StepKind::Function:
        return {unitOfFunction[step.subject], Side::Forward};
    case StepKind::CallStart:
    case StepKind::CallEnd:
        return placeOf(CallId(step.subject));
    case StepKind::Node:
        return placeOf(trace.runs[RunId(step.subject)].node);
    case StepKind::Action:
    case StepKind::Failure:
        break;
    }
    return {};
}

TensorId Outline::tensorAt(Place place) const {
    const Unit& unit = units[place.unit];
    const auto firstOf = [](std::span<const TensorId> tensors) { return tensors.empty() ? TensorId() : tensors[0]; };
    if (place.side == Side::Backward) {
        return unit.node ? trace.nodes[unit.node].tensor : firstOf(trace.calls[unit.call].roots);
    }
    switch (unit.kind) {
    case Unit::Kind::Op:
        return firstOf(trace.outputsOf(OpId(unit.id)));
    case Unit::Kind::Function:
        return firstOf(trace.functions[FunctionId(unit.id)].outputs);
    case Unit::Kind::Input:
        return TensorId(unit.id);
    case Unit::Kind::Action:
        return firstOf(trace.tensorsOf(ActionId(unit.id)));
    case Unit::Kind::None:
    case Unit::Kind::Failure:
        break;
    }
    return {};
}

StepId Outline::stepAt(Place place, StepId near) const {
    const Unit& unit = units[place.unit];
    if (place.side == Side::Forward && unit.kind == Unit::Kind::Op && trace.ops[OpId(unit.id)].end) {
        return trace.stepOf(trace.ops[OpId(unit.id)].end);
    }
    StepId best;
    if (place.side == Side::Backward && unit.node) {
        const auto distance = [&](StepId step) { return std::abs(std::int64_t{step.index} - near.index); };
        for (const RunId run : trace.runsOf(unit.node)) {
            best = !best || distance(trace.runs[run].step) < distance(best) ? trace.runs[run].step : best;
        }
    }
    return best ? best : trace.stepOf(unit.time);
}

} // namespace retrograde::graph
