#include "core/analysis/errors/tellers.h"
#include "core/trace/fault_detail.h"

namespace retrograde::stories {
namespace {

using Flaw = evidence::InvalidGradient::Flaw;

Flaw flawOf(const Failure& failure) {
    if (failure.detail == FaultDetail::FromHook) {
        return Flaw::FromHook;
    }
    if (failure.detail == FaultDetail::NotATensor) {
        return Flaw::NotATensor;
    }
    return failure.detail == FaultDetail::WrongCount ? Flaw::WrongCount : Flaw::WrongShape;
}

} // namespace

Evidence invalidGradient(const Trace& trace, const Failure& failure, Story& story) {
    const Flaw flaw = flawOf(failure);
    const bool inHook = flaw == Flaw::FromHook;
    story.say("{}{}", inHook ? "" : nodeName(trace, failure.node) + " gives an invalid gradient: ", messageOf(failure));
    addNode(trace, failure.node, story);
    if (failure.blame) {
        const Message label =
            failure.other ? compose("returns a gradient of shape {} here", shapeOf(trace, failure.other, failure))
                          : "returned here";
        story.blame(label, failure.blame, failure.event, failure.instruction, failure.other);
    }
    addFailure(failure, story, "refused here");
    if (inHook) {
        story.note("a hook returns `None`, or a gradient of the same shape and type as the one it was given");
    } else {
        story.note("a custom backward returns one value for each argument of forward, in order: a gradient of that "
                   "argument's shape, or `None` where it is not a tensor or needs no gradient");
    }
    return evidence::InvalidGradient{flaw, failure.node ? trace.nodes[failure.node].function : FunctionId()};
}

} // namespace retrograde::stories
