#include "core/analysis/errors/tellers.h"
#include "core/analysis/findings/queries.h"

#include <unordered_map>

namespace retrograde::stories {
namespace {

/// The first two runs between two events that accumulate into one parameter.
std::pair<RunId, RunId> secondArrival(const Trace& trace, EventId since, EventId until) {
    std::unordered_map<TensorId, RunId> arrivals;
    for (const RunRecord& run : trace.runs) {
        const NodeRecord& node = trace.nodes[run.node];
        if (run.start < since || run.start > until || node.kind != NodeKind::AccumulateGrad ||
            !trace.tensors[node.tensor].isParameter) {
            continue;
        }
        if (const auto [first, isNew] = arrivals.try_emplace(node.tensor, trace.runs.idOf(run)); !isNew) {
            return {first->second, trace.runs.idOf(run)};
        }
    }
    return {};
}

/// The node inside which a run's call is made, such as a reentrant checkpoint's.
NodeId hostOf(const Trace& trace, RunId run) {
    const RunId outer = trace.calls[trace.runs[run].call].outer;
    return outer ? trace.runs[outer].node : NodeId();
}

} // namespace

Evidence reducedTwice(const Trace& trace, const Failure& failure, Story& story) {
    const CallId call = outermostCall(trace, failure.call);
    const auto [first, second] =
        call ? secondArrival(trace, trace.calls[call].start, failure.event) : std::pair<RunId, RunId>();
    story.note(
        "`DistributedDataParallel` reduces a gradient as soon as it first arrives, and takes it \"ready only once\"");
    if (!second) {
        story.say("a parameter gets a second gradient after `DistributedDataParallel` has taken its first, and I "
                  "cannot tell which");
        blameFailure(failure, story, "refused here");
        return evidence::ReducedTwice{};
    }
    const TensorId leaf = trace.nodes[trace.runs[second].node].tensor;
    const NodeId host = hostOf(trace, second) ? hostOf(trace, second) : hostOf(trace, first);
    const Message name = describeTensor(trace, leaf);
    story.finding.tensor = leaf;
    story.say("{} gets its gradient in two parts, because the backward of {} at {} makes a backward call of its own",
              name, makerName(trace, host), describePlace(trace, trace.nodes[host].stack));
    if (const NodeId other = hostOf(trace, first);
        other && !onSameLine(trace, trace.nodes[other].stack, trace.nodes[host].stack)) {
        story.add(Role::Context, compose("this use of {} delivers its gradient first", name), trace.nodes[other].stack,
                  trace.nodes[other].born, other);
    }
    story.blameNode(compose("this use of {} delivers a gradient by itself", name), host);
    addFailure(failure, story, "the second part is refused here");
    return evidence::ReducedTwice{trace.nodes[host].function};
}

} // namespace retrograde::stories
