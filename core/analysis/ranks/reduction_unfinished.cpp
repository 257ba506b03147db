#include "core/analysis/ranks/faults.h"

#include <algorithm>

namespace retrograde::ranks {

std::optional<Finding> findUnfinishedReduction(const Trace& trace, bool haveParted) {
    const Job& job = *trace.job;
    const Process* first = nullptr;
    const UnfinishedReduction* found = nullptr;
    std::vector<int> ranks;
    for (const auto& process : job.processes) {
        // One that is stopped may have been between two backward calls, and one that fails may have done so in
        // backward.
        const bool counts = process->ending == Process::Ending::Finished || process->isRefusedByWrapper ||
                            (haveParted && process->ending != Process::Ending::Failed);
        if (process->unfinished && counts) {
            ranks.push_back(process->rank.value_or(0));
            if (first == nullptr) {
                first = process.get();
                found = &*process->unfinished;
            }
        }
    }
    if (first == nullptr) {
        return std::nullopt;
    }
    std::vector<Message> names;
    std::ranges::transform(found->parameters, std::back_inserter(names),
                           [](const std::string& name) { return asCode(name); });
    const bool isEverywhere = std::ssize(ranks) == job.worldSize;
    JobStory story(trace);
    story.say("`DistributedDataParallel` waits for the gradient{} of {}, which the forward pass at {} leaves out on {}",
              names.size() == 1 ? "" : "s", listText(names), describePlace(trace, found->forward),
              isEverywhere ? "every rank" : ranksText(ranks));
    story.addOn({}, Role::Made, "the wrapper expects a gradient for every parameter", found->wrapper);
    story.addOn(ranks, Role::Cause, compose("no path leads from {} to the loss", listText(names, 2)), found->forward);
    if (!onSameLine(trace, found->backward, found->forward)) {
        story.addOn(ranks, Role::Context, "this backward leaves a bucket of gradients unreduced", found->backward);
    }
    if (first->isRefusedByWrapper) {
        story.addOn(ranks, Role::Failed, "the next forward pass is refused here", first->endedAt);
        story.finding.raisedAt = first->endedAt;
        story.note("PyTorch says that it \"expected to have finished reduction\"");
    } else {
        story.note(
            "the other gradients of that bucket stay each rank's own, and another forward pass would be refused");
    }
    story.finding.iteration = found->iteration;
    story.finding.rank = ranks.size() == 1 && !isEverywhere ? std::optional(ranks.front()) : std::nullopt;
    return story.conclude(evidence::ReductionUnfinished{found->wrapper},
                          first->isRefusedByWrapper || haveParted ? Severity::Error : Severity::Warning);
}

} // namespace retrograde::ranks
