#include "core/analysis/errors/second_pass.h"
#include "core/analysis/errors/tellers.h"
#include "core/analysis/findings/queries.h"

#include <algorithm>

namespace retrograde::stories {
namespace {

/// A reentrant call, such as a checkpoint's, frees on behalf of the one that the user made.
CallId freeingCall(const Trace& trace, const Failure& failure) {
    CallId call = failure.slot ? trace.slots[failure.slot].releasedBy : CallId();
    if (!call) {
        call = earlierPass(trace, failure);
    }
    const bool isInLibrary = call && trace.sources().userFrame(trace.calls[call].stack) != trace.calls[call].stack;
    return isInLibrary ? outermostCall(trace, call) : call;
}

EventId whenFreed(const Trace& trace, const Failure& failure, CallId freeing) {
    const bool isReleased = failure.slot && trace.slots[failure.slot].releasedBy;
    return isReleased ? trace.slots[failure.slot].released : trace.calls[freeing].start;
}

/// Whether the line that made a node has run again since an event.
bool isMadeAgain(const Trace& trace, NodeId node, EventId since) {
    return std::ranges::any_of(trace.nodes, [&](const NodeRecord& other) {
        return other.born > since && other.stack == trace.nodes[node].stack;
    });
}

/// Whether a leaf of the failing call was written since an event, so that the old graph is out of date too.
bool isAnyLeafUpdated(const Trace& trace, const Failure& failure, EventId since) {
    return std::ranges::any_of(trace.calls[trace.runs[failure.run].call].plan, [&](const PlannedNode& planned) {
        const NodeRecord& node = trace.nodes[planned.node];
        return node.kind == NodeKind::AccumulateGrad &&
               !writesBetween(trace, trace.writesTo(trace.tensors[node.tensor].storage), since, failure.event).empty();
    });
}

/// The call is as it should be. The line to change is the one that hands it an old graph.
void blameOldTensor(const Trace& trace, const Failure& failure, const Bridge& bridge, evidence::GraphFreed& found,
                    Story& story) {
    const CallRecord& call = trace.calls[found.calls.first];
    const Message tensor = describeTensor(trace, namedAlias(trace, bridge.tensor));
    const Message place = describePlace(trace, trace.nodes[bridge.older].stack);
    const Message freeing =
        compose("{} at {}", describeCall(trace, found.calls.first), describePlace(trace, call.stack));
    story.finding.tensor = bridge.tensor;
    if (isMadeAgain(trace, bridge.older, call.start)) {
        story.say("{} at {} is carried into the next iteration with its graph, which {} has already freed", tensor,
                  place, freeing);
        story.blameNode("made here, and carried over without `detach()`", bridge.older);
    } else {
        story.say("{} is computed once, at {}, but {} goes through its graph again after freeing it", tensor, place,
                  freeing);
        story.blameNode("computed here, once for several backward calls", bridge.older);
        found.precomputed = bridge.older;
        found.isOutOfDate = isAnyLeafUpdated(trace, failure, call.start);
    }
    story.add(Role::Context, "freed here, the previous time round", call.stack,
              whenFreed(trace, failure, found.calls.first));
    if (bridge.newer && !onSameLine(trace, trace.nodes[bridge.newer].stack, failure.stack)) {
        addCarry(trace, bridge, story);
    }
}

void blameEarlierCall(const Trace& trace, const Failure& failure, CallId freeing, const Bridge& bridge, Story& story) {
    const CallRecord& call = trace.calls[freeing];
    story.blame("freed here, as this call passes through it", call.stack, whenFreed(trace, failure, freeing),
                call.instruction);
    if (failure.run) {
        story.say("{} needs its saved tensors again, but {} at {} has already freed them",
                  nodeName(trace, failure.node), describeCall(trace, freeing), describePlace(trace, call.stack));
    } else {
        story.say("{} reads what {} saved, but {} at {} has already freed it",
                  codeOr(trace, failure.stack, "the program"), nodeName(trace, failure.node),
                  describeCall(trace, freeing), describePlace(trace, call.stack));
    }
    const bool isUsedLater = bridge.newer && trace.nodes[bridge.newer].born > call.start;
    if (isUsedLater && !onSameLine(trace, trace.nodes[bridge.newer].stack, failure.stack)) {
        const NodeRecord& newer = trace.nodes[bridge.newer];
        story.add(Role::Context, describeTensor(trace, bridge.tensor) + " is used again here, with its freed graph",
                  newer.stack, newer.born, bridge.newer, bridge.tensor);
    }
    if (call.isGrad) {
        story.note("`torch.autograd.grad` frees the graph just as `backward` does");
    }
}

} // namespace

Evidence graphFreed(const Trace& trace, const Failure& failure, Story& story) {
    const Message node = nodeName(trace, failure.node);
    const CallId freeing = freeingCall(trace, failure);
    const Bridge bridge = freeing ? findBridge(trace, failure, freeing) : Bridge();
    const bool isInLoop = bridge.older && isRepeatedCall(trace, freeing, outermostCall(trace, failure.call));
    if (failure.node && !(isInLoop && trace.nodes[bridge.older].stack == trace.nodes[failure.node].stack)) {
        const NodeRecord& record = trace.nodes[failure.node];
        story.add(Role::Saved, compose("{} is made here, and saves what its derivative needs", node), record.stack,
                  record.born, failure.node, record.tensor);
    }
    addFailure(failure, story, failure.call ? "needed again here, by " + node : "read here");
    story.note("backward frees what each node saved as it passes, unless it is given `retain_graph=True`. PyTorch says "
               "that this goes \"through the graph a second time\"");

    evidence::GraphFreed found{{freeing, failure.run ? trace.runs[failure.run].call : CallId()}};
    if (!freeing) {
        story.say("{} needs tensors that an earlier backward has freed, and I cannot tell which", node);
        return found;
    }
    if (isInLoop) {
        blameOldTensor(trace, failure, bridge, found, story);
    } else {
        blameEarlierCall(trace, failure, freeing, bridge, story);
    }
    return found;
}

} // namespace retrograde::stories
