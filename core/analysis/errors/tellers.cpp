#include "core/analysis/errors/tellers.h"
#include "core/analysis/findings/queries.h"

namespace retrograde::stories {

Message messageOf(const Failure& failure) {
    return Message::quoted(failure.message);
}

void addFailure(const Failure& failure, Story& story, Message label) {
    story.add(Role::Failed, std::move(label), failure.stack, failure.event, failure.node, failure.tensor);
}

void blameFailure(const Failure& failure, Story& story, Message label) {
    addFailure(failure, story, std::move(label));
    story.finding.causedAt = failure.stack;
    story.finding.culprit = failure.instruction;
}

void addNode(const Trace& trace, NodeId node, Story& story) {
    if (node && trace.nodes[node].stack) {
        const NodeRecord& record = trace.nodes[node];
        story.add(Role::Made, nodeName(trace, node) + " is made here", record.stack, record.born, node, record.tensor);
    }
}

void addReentry(const Trace& trace, const Failure& failure, Story& story) {
    if (failure.node) {
        addNode(trace, failure.node, story);
        story.note("this call is reentrant: it is made while {} runs, so the outer backward fails with it",
                   nodeName(trace, failure.node));
    }
}

Message insideNode(const Trace& trace, const Failure& failure) {
    return failure.node ? ", inside " + nodeName(trace, failure.node) + "," : "";
}

Message failedOpName(const Trace& trace, const Failure& failure) {
    if (failure.op) {
        return asCode(opName(trace.ops[failure.op].name));
    }
    return failure.function ? asCode(trace.functions[failure.function].name.str()) : "an op";
}

std::string shapeOf(const Trace& trace, TensorId tensor, const Failure& failure) {
    return tensor ? shapeText(trace.layouts[trace.placementAt(tensor, failure.event).layout].sizes) : "unknown";
}

ActionId markDirtyOf(const Trace& trace, const Failure& failure) {
    const ActionId mark = lastAction(trace, Opcode::MarkDirty, failure.tensor, failure.event);
    const bool isThisCall = mark && trace.actions[mark].function && !trace.functions[trace.actions[mark].function].end;
    return isThisCall || failure.kind == FaultKind::MarkDirtyMisuse ? mark : ActionId();
}

} // namespace retrograde::stories
