#include "core/analysis/errors/second_pass.h"
#include "core/analysis/errors/tellers.h"
#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/write_steps.h"

#include <algorithm>

namespace retrograde::stories {
namespace {

/// "its result", "its input `self`".
Message slotRole(const SlotRecord& slot) {
    if (slot.isOutput) {
        return "its result";
    }
    return slot.name.str().starts_with("saved_tensors") ? "a saved tensor" : "its input " + asCode(slot.name.str());
}

void addAliasChain(const Trace& trace, const WriteRecord& write, TensorId owner, Story& story) {
    const TensorId alias = namedAlias(trace, write.through);
    if (alias != owner && trace.tensors[alias].source && !onSameLine(trace, trace.tensors[alias].stack, write.stack)) {
        story.addBirth(
            Role::Context,
            compose("{} shares its memory with {}", describeTensor(trace, alias), describeTensor(trace, owner)), alias);
    }
}

void noteWhyItCounts(const Trace& trace, const SlotRecord& slot, const WriteRecord& write, Story& story) {
    const auto layoutAt = [&](TensorId tensor, EventId event) {
        return trace.layouts[trace.placementAt(tensor, event).layout];
    };
    if (write.kind == WriteKind::Metadata) {
        story.note("this op changes only the shape or strides, but it bumps the version like any write");
    } else if (!mayOverlap(layoutAt(slot.tensor, slot.saved), layoutAt(write.through, write.event))) {
        story.note("the write touches none of the saved elements, but all views of a tensor share one version counter");
    } else if (trace.tensors[baseOf(trace, write.through)].origin == Origin::Detach &&
               baseOf(trace, write.through) != baseOf(trace, slot.tensor)) {
        story.note("`detach()` does not copy: the detached tensor shares the memory and the version counter");
    }
}

void noteFurtherWrites(const Trace& trace, std::span<const WriteId> writes, Story& story) {
    const auto elsewhere = std::ranges::find_if(writes, [&](WriteId other) {
        return !onSameLine(trace, trace.writes[other].stack, trace.writes[writes.front()].stack);
    });
    if (elsewhere != writes.end()) {
        story.note("this is the first of {}; the next line to write it is {}", counted(writes.size(), "write"),
                   describePlace(trace, trace.writes[*elsewhere].stack));
    }
}

void explainCarry(const Trace& trace, const Failure& failure, CallId earlier, Story& story) {
    const Bridge bridge = findBridge(trace, failure, earlier);
    if (bridge.newer && trace.nodes[bridge.newer].born > trace.calls[earlier].start) {
        addCarry(trace, bridge, story);
        story.note("the node belongs to an earlier iteration. `retain_graph=True` kept it, and this backward reaches "
                   "it through a tensor that was carried over without `detach()`");
    }
}

} // namespace

Evidence savedTensorModified(const Trace& trace, const Failure& failure, Story& story) {
    evidence::SavedTensorModified found{{failure.node, failure.slot, {}, outermostCall(trace, failure.call)}};
    const Message node = nodeName(trace, failure.node);
    const std::span<const WriteId> writes = bumpsSinceSave(trace, failure.slot, failure.event);
    if (writes.empty()) {
        story.say("a tensor that {} saved for backward was overwritten, and I cannot tell by which line", node);
        story.note("{}", messageOf(failure));
        addNode(trace, failure.node, story);
        addFailure(failure, story, "needed here, by " + node);
        return found;
    }
    const SlotRecord& slot = trace.slots[failure.slot];
    const WriteRecord& write = trace.writes[writes.front()];
    const TensorId owner = namedAlias(trace, slot.tensor);
    story.finding.write = found.overwrite.write = writes.front();
    story.say("{} was overwritten by {} at {}, after {} saved {} for backward", describeTensor(trace, owner),
              describeWriter(trace, writes.front()), describePlace(trace, write.stack), node,
              owner == slot.tensor ? "it" : "a view of it");
    addSave(trace, failure.slot, story, true);
    addAliasChain(trace, write, owner, story);
    blameWrite(trace, writes.front(), owner, story);
    addFailure(failure, story,
               compose("needed here, by {}, which finds version {}", node, trace.writes[writes.back()].version));

    story.note(
        "{} needs {} ({}) as it was at version {}. PyTorch says that it was \"modified by an inplace operation\"", node,
        slotRole(slot), typeText(trace.layoutOf(slot.tensor)), slot.version);
    noteWhyItCounts(trace, slot, write, story);
    noteFurtherWrites(trace, writes, story);
    if (const CallId earlier = earlierPass(trace, failure); earlier && failure.run) {
        found.secondPass = {earlier, trace.runs[failure.run].call};
        if (isRepeatedCall(trace, earlier, failure.call)) {
            explainCarry(trace, failure, earlier, story);
        }
    }
    return found;
}

} // namespace retrograde::stories
