#include "core/analysis/errors/tellers.h"

namespace retrograde::stories {

Evidence nonScalarRoot(const Trace& trace, const Failure& failure, Story& story) {
    const std::string shape = shapeOf(trace, failure.tensor, failure);
    if (failure.tensor && trace.layoutOf(failure.tensor).numel() == 1) {
        story.say("backward{} cannot seed {}: {}", insideNode(trace, failure), describeTensor(trace, failure.tensor),
                  messageOf(failure));
    } else {
        story.say("backward{} starts from {}, which has shape {}, with no gradient to seed it",
                  insideNode(trace, failure), describeTensor(trace, failure.tensor), shape);
    }
    story.addBirth(Role::Made, compose("made here, with shape {}", shape), failure.tensor);
    blameFailure(failure, story, "called here with no `gradient`");
    story.note("only a root of one element has an implicit seed of 1. PyTorch says that it makes one \"only for scalar "
               "outputs\"");
    addReentry(trace, failure, story);
    return evidence::NonScalarRoot{failure.call, failure.tensor};
}

} // namespace retrograde::stories
