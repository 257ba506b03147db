#include "core/analysis/errors/tellers.h"
#include "core/analysis/findings/queries.h"
#include "core/trace/fault_detail.h"

namespace retrograde::stories {

Evidence leafModified(const Trace& trace, const Failure& failure, Story& story) {
    if (failure.detail == FaultDetail::Resized) {
        story.say("{} requires grad, so {} may not change its size or its storage",
                  describeTensor(trace, failure.tensor), codeOr(trace, failure.stack, failedOpName(trace, failure)));
        story.addBirth(Role::Made, "made here, and requires grad", failure.tensor);
        blameFailure(failure, story, "resized here");
        story.note(
            "its gradient would no longer fit it. `reshape` and `view` give a new tensor, which autograd can follow");
        return evidence::LeafModified{};
    }
    TensorId leaf = failure.tensor;
    while (leaf && trace.tensors[leaf].base && trace.tensors[leaf].gradFn) {
        leaf = trace.tensors[leaf].source;
    }
    const bool throughView = leaf != failure.tensor;
    const StackId writeStack = failure.blame ? failure.blame : failure.stack;
    story.say("{} is a leaf that requires grad, and {} writes to it in place{} with grad mode on",
              describeTensor(trace, leaf), codeOr(trace, writeStack, failedOpName(trace, failure)),
              throughView ? ", through a view," : "");
    story.addBirth(Role::Made, "made here, as a leaf that requires grad", leaf);
    if (const TensorId view = namedAlias(trace, failure.tensor); throughView && view > leaf) {
        story.addBirth(Role::Context, describeTensor(trace, view) + " is a view of it", view);
    }
    const ActionId mark = markDirtyOf(trace, failure);
    if (mark) {
        const ActionRecord& action = trace.actions[mark];
        story.blame("marked here as written in place", action.stack, action.event, action.instruction, failure.tensor);
        addFailure(failure, story, "refused here, as the Function returns");
    } else if (writeStack != failure.stack && leaf && trace.tensors[leaf].gradFn) {
        const NodeRecord& node = trace.nodes[trace.tensors[leaf].gradFn];
        story.blame("written here", writeStack, node.born, instructionOf(trace, node.op));
        addFailure(failure, story, "its gradient arrives here, when it is no longer a leaf");
    } else {
        blameFailure(failure, story, throughView ? "written here, through a view" : "written here");
    }
    story.note("autograd would have to make the leaf the result of this op, and it would then collect no `.grad`. "
               "PyTorch calls it \"a leaf Variable that requires grad\" in an in-place operation");
    return evidence::LeafModified{{failure.tensor, failure.op, mark}};
}

} // namespace retrograde::stories
