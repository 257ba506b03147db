#include "core/analysis/errors/tellers.h"
#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/write_steps.h"

namespace retrograde::stories {

Evidence savedTensorDetached(const Trace& trace, const Failure& failure, Story& story) {
    const Message node = nodeName(trace, failure.node);
    const TensorId tensor = failure.slot ? trace.slots[failure.slot].tensor : failure.tensor;
    if (failure.slot) {
        addSave(trace, failure.slot, story, false);
    }
    const ActionId id = lastAction(trace, Opcode::DetachInPlace, tensor, failure.event);
    if (id) {
        const ActionRecord& detach = trace.actions[id];
        story.blame("detached in place here", detach.stack, detach.event, detach.instruction, tensor);
    }
    story.say("{} was detached in place at {}, after {} saved it for backward", describeTensor(trace, tensor),
              describePlace(trace, story.finding.causedAt), node);
    addFailure(failure, story, "needed here, by " + node);
    story.note("a node saves its input as the tensor itself, so `detach_()` also takes the saved one out of the graph. "
               "It bumps no version. PyTorch says that the saved tensor \"has been detached in-place\"");
    if (const auto writes = bumpsSinceSave(trace, failure.slot, failure.event); !writes.empty()) {
        story.note("it is also overwritten at {}, which is the next error once this one is fixed",
                   describePlace(trace, trace.writes[writes.front()].stack));
    }
    return evidence::SavedTensorDetached{failure.slot, tensor, id};
}

} // namespace retrograde::stories
