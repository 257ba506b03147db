#include "core/analysis/errors/tellers.h"
#include "core/analysis/findings/queries.h"
#include "core/trace/fault_detail.h"

#include <algorithm>

namespace retrograde::stories {
namespace {

/// The node whose derivative made this one, under `create_graph`; none if the user's own code made it.
NodeId differentiatedNode(const Trace& trace, const NodeRecord& node) {
    const auto run = std::find_if(trace.runs.rbegin(), trace.runs.rend(), [&](const RunRecord& candidate) {
        return candidate.start <= node.born && candidate.end && node.born <= candidate.end;
    });
    const bool isMadeByPyTorch =
        run != trace.runs.rend() && onSameLine(trace, node.stack, trace.calls[run->call].stack);
    return isMadeByPyTorch ? run->node : NodeId();
}

void noSecondDerivative(const Trace& trace, const Failure& failure, NodeId first, Story& story) {
    const NodeRecord& node = trace.nodes[first];
    story.say("{} at {} can be differentiated only once, but backward goes through its gradient",
              makerName(trace, first), describePlace(trace, node.stack));
    if (failure.detail == FaultDetail::CompiledOnce) {
        story.note("`torch.compile` compiles a backward pass that has no derivative of its own. Eager mode would "
                   "differ: there each op's derivative can be differentiated again");
    } else if (node.function) {
        story.note("its backward is marked with `@once_differentiable`");
    } else {
        story.note("PyTorch says that the derivative of {} \"is not implemented\"", makerName(trace, failure.node));
    }
    story.blameNode("this has no second derivative", first);
    story.add(Role::Context, "its gradient is taken here, with `create_graph=True`", trace.nodes[failure.node].stack,
              trace.nodes[failure.node].born, failure.node);
    addFailure(failure, story, "and differentiated again here");
}

} // namespace

Evidence notDifferentiable(const Trace& trace, const Failure& failure, Story& story) {
    if (!failure.node && failure.tensor && failure.op) {
        const bool hasOut = failure.detail == FaultDetail::OutArgument;
        story.say("{} requires grad, but {} has no derivative {}", describeTensor(trace, failure.tensor),
                  failedOpName(trace, failure), hasOut ? "when it is given `out=`" : "for that argument");
        story.addBirth(Role::Made, "made here, and requires grad", failure.tensor);
        blameFailure(failure, story, "refused here");
        story.note("{}", hasOut ? "drop the `out=` and use the result, or run the op under `torch.no_grad()`"
                                : "`detach()` that argument, or write the op out in others");
        return evidence::NotDifferentiable{};
    }
    if (!failure.node) {
        story.say("{}", messageOf(failure));
        blameFailure(failure, story, "refused here");
        return evidence::NotDifferentiable{};
    }
    const NodeRecord& node = trace.nodes[failure.node];
    if (const NodeId first = differentiatedNode(trace, node)) {
        noSecondDerivative(trace, failure, first, story);
        return evidence::NotDifferentiable{first, true, failure.detail == FaultDetail::CompiledOnce};
    }
    const StackId stack = failure.blame ? failure.blame : node.stack;
    if (failure.detail == FaultDetail::RanInEval) {
        story.say("backward reaches the recurrent layer at {}, which cuDNN ran in evaluation mode",
                  describePlace(trace, stack));
        story.note("after `eval()` cuDNN does not keep what its backward needs. On a CPU the same code works");
    } else if (node.op) {
        story.say("backward reaches {} at {}, which has no derivative", makerName(trace, failure.node),
                  describePlace(trace, stack));
        story.note(
            "the op runs in forward and leaves a node that fails only when a gradient arrives. PyTorch says that "
            "its derivative \"is not implemented\"");
    } else {
        story.say("backward cannot go through {}: {}", nodeName(trace, failure.node), messageOf(failure));
    }
    story.blame("this has no derivative", stack, node.born, instructionOf(trace, node.op), node.tensor);
    addFailure(failure, story, "its gradient is needed here");
    return evidence::NotDifferentiable{failure.node};
}

} // namespace retrograde::stories
