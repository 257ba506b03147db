#include "core/analysis/errors/tellers.h"
#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/regions.h"

#include <algorithm>

namespace retrograde::stories {

Evidence donatedBuffer(const Trace& trace, const Failure& failure, Story& story) {
    const CallId call = outermostCall(trace, failure.call);
    const Region* region = regionOf(trace, failure.node);
    story.say("{} at {} asks to keep the graph, but {} reuses the memory of what it saved",
              call && trace.calls[call].createGraph ? "`create_graph`" : "`retain_graph`",
              describePlace(trace, failure.stack),
              region != nullptr ? makerName(trace, failure.node) : "a compiled region");
    const auto first = std::ranges::find_if(trace.runs, [&](const RunRecord& run) {
        return region != nullptr && run.end && run.call != failure.call && regionOf(trace, run.node) != nullptr &&
               regionOf(trace, run.node)->compileId == region->compileId;
    });
    if (first != trace.runs.end()) {
        story.add(Role::Context,
                  "this call keeps no graph, so the region's backward is compiled to overwrite what it saved",
                  trace.calls[first->call].stack, first->start, first->node);
    }
    addNode(trace, failure.node, story);
    blameFailure(failure, story, "this call needs the saved tensors to outlast it");
    story.note(
        "eager mode would differ: it never writes to a saved tensor. PyTorch calls such tensors \"donated buffers\"");
    return evidence::DonatedBuffer{failure.node ? trace.nodes[failure.node].function : FunctionId(), call};
}

} // namespace retrograde::stories
