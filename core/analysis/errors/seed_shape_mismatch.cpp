#include "core/analysis/errors/tellers.h"
#include "core/trace/fault_detail.h"

namespace retrograde::stories {

Evidence seedShapeMismatch(const Trace& trace, const Failure& failure, Story& story) {
    const std::string root = shapeOf(trace, failure.tensor, failure);
    const std::string seed = shapeOf(trace, failure.other, failure);
    if (failure.detail == FaultDetail::AssignedGrad) {
        story.say("{} has shape {}, and its `.grad` is set to a tensor of shape {}",
                  describeTensor(trace, failure.tensor), root, seed);
        story.addBirth(Role::Made, compose("made here, with shape {}", seed), failure.other);
        blameFailure(failure, story, "assigned here");
        story.note("a gradient must have exactly the shape of its tensor; it is not broadcast");
        return evidence::SeedShapeMismatch{};
    }
    if (failure.tensor && failure.other && root != seed) {
        story.say("backward{} starts from {}, which has shape {}, with a seed of shape {}", insideNode(trace, failure),
                  describeTensor(trace, failure.tensor), root, seed);
    } else {
        story.say("the seeds of backward do not fit its roots: {}", messageOf(failure));
    }
    story.addBirth(Role::Made, compose("the root is made here, with shape {}", root), failure.tensor);
    story.addBirth(Role::Made, compose("the seed is made here, with shape {}", seed), failure.other);
    blameFailure(failure, story, "they meet here");
    story.note(
        "a seed must have exactly the shape of its root; it is not broadcast, and [1] is not []. PyTorch calls it "
        "a \"mismatch in shape\"");
    addReentry(trace, failure, story);
    return evidence::SeedShapeMismatch{failure.call, failure.tensor, failure.other};
}

} // namespace retrograde::stories
