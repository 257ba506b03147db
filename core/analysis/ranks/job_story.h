#pragma once

#include "core/analysis/findings/story.h"
#include "core/trace/job.h"

namespace retrograde::ranks {

/// A story whose steps happen on several ranks. They stay in the order in which they are added.
class JobStory : public Story {
public:
    explicit JobStory(const Trace& trace) : Story(trace), trace_(trace) {}

    /// The first step with Role::Cause is the one to blame.
    void addOn(const std::vector<int>& ranks, Role role, Message label, StackId stack);
    Finding conclude(Evidence evidence, Severity severity);

private:
    const Trace& trace_;
};

/// "`all_reduce` (20 float32, sum)"
Message describeCollective(const CollectiveCall& call);
/// "s" for a verb whose subject is one rank.
inline const char* verbEnding(const std::vector<int>& ranks) {
    return ranks.size() == 1 ? "s" : "";
}

} // namespace retrograde::ranks
