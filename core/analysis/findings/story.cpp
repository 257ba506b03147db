#include "core/analysis/findings/story.h"
#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/regions.h"
#include "core/analysis/findings/source_text.h"

#include <algorithm>

namespace retrograde {

void Story::add(Role role, Message label, StackId stack, EventId event, NodeId node, TensorId tensor) {
    steps_.emplace_back(event, StoryStep{role, std::move(label), stack, trace_.stepOf(event), node, tensor});
}

void Story::blame(Message label, StackId stack, EventId event, InstructionId culprit, TensorId tensor) {
    add(Role::Cause, std::move(label), stack, event, {}, tensor);
    finding.causedAt = stack;
    finding.culprit = culprit;
}

void Story::blameNode(Message label, NodeId id) {
    const NodeRecord& node = trace_.nodes[id];
    blame(std::move(label), node.stack, node.born, instructionOf(trace_, node.op), node.tensor);
}

void Story::addBirth(Role role, Message label, TensorId tensor) {
    if (!tensor) {
        return;
    }
    const TensorRecord& record = trace_.tensors[tensor];
    if (role == Role::Cause) {
        blame(std::move(label), record.stack, record.born, instructionOf(trace_, tensor), tensor);
    } else if (record.stack) {
        add(role, std::move(label), record.stack, record.born, record.gradFn, tensor);
    }
}

void Story::addModeChange(ActionId id) {
    const Location place = id ? locateCode(trace_, trace_.actions[id].stack) : Location();
    // A recording learns of a change only at the next op, whose line would mislead.
    if (!place || !callsAnyOf(trace_.sources().file(place.file), place.span.line,
                              {"no_grad", "set_grad_enabled", "enable_grad", "inference_mode"})) {
        return;
    }
    const ActionRecord& change = trace_.actions[id];
    const bool isGradMode = change.opcode == Opcode::SetGradMode;
    add(Role::Context, isGradMode ? "grad mode is switched off here" : "inference mode starts here", change.stack,
        change.event);
}

Finding Story::finish(Evidence evidence) {
    finding.kind = evidence.kind();
    finding.severity = kindInfo(finding.kind).severity;
    finding.evidence = std::make_shared<const Evidence>(std::move(evidence));
    std::stable_sort(steps_.begin(), steps_.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
    for (auto& [event, step] : steps_) {
        finding.story.push_back(std::move(step));
    }
    if (!finding.step && !finding.story.empty()) {
        finding.step = finding.story.back().step;
    }
    if (finding.node) {
        finding.createdAt = trace_.nodes[finding.node].stack;
    }
    return std::move(finding);
}

Message nodeName(const Trace& trace, NodeId node) {
    return node ? asCode(trace.nodes[node].name.str()) : "backward";
}

Message makerName(const Trace& trace, NodeId node) {
    if (!node) {
        return "an op";
    }
    const NodeRecord& record = trace.nodes[trace.nodes[node].wrapped ? trace.nodes[node].wrapped : node];
    if (const Region* region = regionOf(trace, record.function)) {
        return region->name.empty() ? "the compiled region" : "the compiled " + asCode(region->name.str());
    }
    if (record.function) {
        return asCode(trace.functions[record.function].name.str());
    }
    return record.op ? asCode(opName(trace.ops[record.op].name)) : nodeName(trace, node);
}

Message codeOr(const Trace& trace, StackId stack, const Message& fallback) {
    const std::string code = codeAt(trace, stack);
    return code.empty() ? fallback : asCode(code);
}

TensorId namedAlias(const Trace& trace, TensorId tensor) {
    while (tensor && trace.tensors[tensor].source && tensorName(trace, tensor).empty()) {
        tensor = trace.tensors[tensor].source;
    }
    return tensor;
}

std::vector<Message> describeTensors(const Trace& trace, const std::vector<TensorId>& tensors) {
    std::vector<Message> names;
    names.reserve(tensors.size());
    for (const TensorId tensor : tensors) {
        names.push_back(describeTensor(trace, tensor));
    }
    return names;
}

} // namespace retrograde
