#include "core/analysis/ranks/job_story.h"

#include "core/analysis/findings/retelling.h"

namespace retrograde::ranks {

void JobStory::addOn(const std::vector<int>& ranks, Role role, Message label, StackId stack) {
    finding.story.push_back({.role = role,
                             .label = std::move(label),
                             .stack = stack,
                             .rank = ranks.size() == 1 ? std::optional(ranks.front()) : std::nullopt});
    if (role == Role::Cause && !finding.causedAt) {
        finding.causedAt = stack;
    }
}

Finding JobStory::conclude(Evidence evidence, Severity severity) {
    Finding whole = finish(std::move(evidence));
    whole.severity = severity;
    anchor(trace_, whole);
    return whole;
}

Message describeCollective(const CollectiveCall& call) {
    return asCode(call.op.str()) + (call.terms.empty() ? Message() : compose(" ({})", call.terms.str()));
}

} // namespace retrograde::ranks
