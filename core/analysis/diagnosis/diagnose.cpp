#include "core/analysis/diagnosis/diagnose.h"

#include "core/analysis/findings/errors.h"
#include "core/analysis/findings/story.h"
#include "core/analysis/warnings/warnings.h"

#include <algorithm>
#include <iterator>

namespace retrograde {
namespace {

Finding replayDifference(const Trace& trace) {
    Story story(trace, "replay-differs", Severity::Note);
    story.say("the replay differs from what PyTorch did: {}", trace.replay->firstDifference);
    story.note("where they differ, what PyTorch did counts");
    if (const StackId stack = trace.replay->firstDifferenceAt) {
        story.finding.causedAt = stack;
        story.finding.story.push_back({Role::Cause, "they first differ here", stack});
    }
    return story.finish();
}

} // namespace

std::vector<Finding> diagnose(const Trace& trace, const AnalysisOptions& options) {
    std::vector<Finding> findings;
    const auto add = [&](std::vector<Finding> more) {
        if (options.engine.progress && options.engine.progress->cancelled) {
            throw Cancelled();
        }
        std::move(more.begin(), more.end(), std::back_inserter(findings));
    };
    add(explainFailures(trace));
    add(findNonFiniteGradients(trace));
    add(findSilentMutations(trace, options.measure ? &options.engine : nullptr));
    add(findDisconnectedParameters(trace));
    add(findGraphLeaks(trace));
    if (options.gradcheck) {
        add(findWrongGradients(trace, options.engine));
    }
    if (trace.replay && !trace.replay->agrees) {
        findings.push_back(replayDifference(trace));
    }
    // The errors are already first, so the positions in `racesWith` hold.
    std::stable_sort(findings.begin(), findings.end(), [](const Finding& a, const Finding& b) {
        return a.severity != b.severity ? a.severity < b.severity : a.severity != Severity::Error && a.step < b.step;
    });
    return findings;
}

bool hasProblems(const std::vector<Finding>& findings) {
    return std::any_of(findings.begin(), findings.end(),
                       [](const Finding& finding) { return finding.severity != Severity::Note; });
}

} // namespace retrograde
