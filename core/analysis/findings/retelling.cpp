#include "core/analysis/findings/retelling.h"

#include "core/trace/iterations.h"

namespace retrograde {
namespace {

/// The first in that iteration, or else in the run.
StepId stepAtStack(const Trace& trace, StackId stack, std::optional<std::int64_t> iteration) {
    StepId first;
    for (const Step& step : trace.steps) {
        if (!stack || step.stack != stack) {
            continue;
        }
        if (iterationAt(trace, step.event) == iteration) {
            return trace.steps.idOf(step);
        }
        first = first ? first : trace.steps.idOf(step);
    }
    return first;
}

} // namespace

Finding retell(const Original& original) {
    const Finding& found = original.finding();
    Finding retold{.kind = found.kind,
                   .severity = found.severity,
                   .message = found.message,
                   .notes = found.notes,
                   .evidence = found.evidence,
                   .raisedAt = found.raisedAt,
                   .createdAt = found.createdAt,
                   .causedAt = found.causedAt,
                   .iteration = found.iteration,
                   .rank = found.rank,
                   .original = found.original ? found.original : std::make_shared<const Original>(original)};
    for (const StoryStep& step : found.story) {
        retold.story.push_back({.role = step.role, .label = step.label, .stack = step.stack, .rank = step.rank});
    }
    return retold;
}

void anchor(const Trace& trace, Finding& finding) {
    for (StoryStep& told : finding.story) {
        told.step = stepAtStack(trace, told.stack, finding.iteration);
        if (told.step && (told.role == Role::Cause || !finding.step)) {
            finding.step = told.step;
        }
    }
}

} // namespace retrograde
