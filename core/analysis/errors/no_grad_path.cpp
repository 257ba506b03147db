#include "core/analysis/errors/tellers.h"
#include "core/analysis/findings/cut_steps.h"
#include "core/analysis/findings/value_flow.h"

#include <algorithm>

namespace retrograde::stories {
namespace {

constexpr std::size_t kMostCutsShown = 3;

/// Whether the tensor that failed is in one of the lists of the backward call.
bool isAmong(const Trace& trace, const Failure& failure, std::vector<TensorId> CallRecord::* list) {
    if (!failure.call || !failure.tensor) {
        return false;
    }
    const std::vector<TensorId>& tensors = trace.calls[failure.call].*list;
    return std::count(tensors.begin(), tensors.end(), failure.tensor) > 0;
}

void inputNeedsNoGradient(const Trace& trace, const Failure& failure, Story& story) {
    story.say("the gradient of {} is asked for, but it does not require grad", describeTensor(trace, failure.tensor));
    story.addBirth(Role::Cause, "made here, without `requires_grad`", failure.tensor);
    addFailure(failure, story, "its gradient is asked for here");
    story.note("an input must require grad before the ops that use it run, or they record no path to it");
}

} // namespace

Evidence noGradPath(const Trace& trace, const Failure& failure, Story& story) {
    const Message subject = describeTensor(trace, failure.tensor);
    const bool isRoot = isAmong(trace, failure, &CallRecord::roots);
    const bool isInput = !isRoot && isAmong(trace, failure, &CallRecord::inputs);
    std::vector<Cut> cuts;
    if (failure.tensor && !isInput) {
        cuts = ValueFlow(trace).cutsBefore(failure.tensor, failure.event);
    }
    if (isInput) {
        inputNeedsNoGradient(trace, failure, story);
    } else if (!cuts.empty()) {
        story.say("{} has no graph to go back through, because at {} {}", subject,
                  describePlace(trace, cuts.front().stack), describeCut(trace, cuts.front()));
        blameCut(trace, cuts.front(), story);
        for (std::size_t i = 1; i < std::min(cuts.size(), kMostCutsShown); ++i) {
            const Cut& cut = cuts[i];
            story.add(Role::Context, "also cut: " + describeCut(trace, cut), cut.stack, cut.event, {}, cut.tensor);
        }
        addFailure(failure, story,
                   isRoot ? "backward starts here, and finds no `grad_fn`" : "its graph is needed here");
    } else if (isRoot) {
        story.say("backward starts from {}, but nothing that it was computed from requires grad", subject);
        story.addBirth(Role::Made, "made here, from tensors that need no gradient", failure.tensor);
        blameFailure(failure, story, "called here");
    } else {
        story.say("{} has no graph: {}", subject, messageOf(failure));
        story.addBirth(Role::Made, "made here", failure.tensor);
        blameFailure(failure, story, "refused here");
    }
    story.note("PyTorch says that the tensor \"does not require grad\"");
    addReentry(trace, failure, story);
    return evidence::NoGradPath{failure.tensor, isRoot, cuts.empty() ? Cut() : cuts.front()};
}

} // namespace retrograde::stories
