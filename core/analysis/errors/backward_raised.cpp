#include "core/analysis/errors/tellers.h"

namespace retrograde::stories {

Evidence backwardRaised(const Trace& trace, const Failure& failure, Story& story) {
    const Message detail = failure.message.empty() ? "" : ": " + messageOf(failure);
    const bool inNode = failure.run && trace.runs[failure.run].node == failure.node;
    const Symbol function = locateCode(trace, failure.stack).function;
    if (inNode || function.empty() || function == "<module>") {
        story.say("{} raises `{}`{}", nodeName(trace, failure.node), failure.exception.str(), detail);
    } else {
        story.say("`{}` raises `{}` during backward{}", function.str(), failure.exception.str(), detail);
    }
    addNode(trace, failure.node, story);
    blameFailure(failure, story, "raised here");
    // With no line of its own, the failure is in the calling of the Function's backward.
    const bool hasOwnLine = !failure.call || failure.stack != trace.calls[failure.call].stack;
    return evidence::BackwardRaised{failure.node && !hasOwnLine ? trace.nodes[failure.node].function : FunctionId()};
}

} // namespace retrograde::stories
