#include "core/analysis/diagnosis/diagnose.h"

#include "core/analysis/diagnosis/acceptance.h"
#include "core/analysis/diagnosis/consequences.h"
#include "core/analysis/diagnosis/eager_comparison.h"
#include "core/analysis/diagnosis/recurrence.h"
#include "core/analysis/errors/errors.h"
#include "core/analysis/findings/kinds.h"
#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/wording.h"
#include "core/analysis/ranks/verdict.h"
#include "core/analysis/training/training.h"
#include "core/analysis/warnings/warnings.h"
#include "core/engine/compiled/eager_twin.h"

#include <algorithm>
#include <set>

namespace retrograde {
namespace {

/// Errors are already in the order of the run and come first, so the positions in `racesWith` hold.
bool comesBefore(const Finding& a, const Finding& b) {
    if (a.severity != b.severity) {
        return a.severity < b.severity;
    }
    if (a.severity == Severity::Error) {
        return false;
    }
    return std::tie(a.iteration, a.step) < std::tie(b.iteration, b.step);
}

/// `gradcheck` nudges its inputs through `.data`, and piles up graphs, on purpose.
bool isGradchecksDoing(const Trace& trace, const Finding& finding) {
    if (finding.kind != FindingKind::SilentMutation && finding.kind != FindingKind::GraphLeak) {
        return false;
    }
    return std::ranges::any_of(finding.story, [&](const StoryStep& step) {
        const bool counts = step.role == Role::Cause || finding.kind == FindingKind::GraphLeak;
        return counts && passesThrough(trace, step.stack, "torch/autograd/gradcheck.py");
    });
}

std::vector<Finding> findWarnings(const Trace& trace, const AnalysisOptions& options) {
    std::vector<Finding> warnings;
    std::set<std::tuple<FindingKind, Severity, LineKey>> told;
    const auto add = [&](std::vector<Finding> more) {
        if (options.engine.progress && options.engine.progress->cancelled) {
            throw Cancelled();
        }
        for (Finding& finding : more) {
            if (!isGradchecksDoing(trace, finding) &&
                told.emplace(finding.kind, finding.severity, lineKey(trace, finding.causedAt)).second) {
                warnings.push_back(std::move(finding));
            }
        }
    };
    add(findNonFinite(trace));
    add(findSilentMutations(trace, options.measure ? &options.engine : nullptr));
    add(findDisconnectedParameters(trace));
    add(findContextCycles(trace));
    add(findGraphLeaks(trace));
    add(findIdleSums(trace));
    add(findZeroGradients(trace));
    add(findDeadLossTerms(trace));
    add(findStaleWeights(trace));
    add(findAccidentalBroadcasts(trace));
    add(findCompileMismatches(trace));
    add(findTrainingFaults(trace));
    if (options.gradcheck) {
        add(findWrongGradients(trace, options.engine));
    }
    return warnings;
}

std::vector<Finding> diagnoseRun(const Trace& trace, const AnalysisOptions& options) {
    std::vector<Finding> findings = explainFailures(trace);
    std::vector<Finding> warnings = findWarnings(trace, options);
    for (std::vector<Finding>* some : {&findings, &warnings}) {
        for (Finding& finding : *some) {
            addRecurrence(trace, finding);
        }
    }
    addWarnings(trace, std::move(warnings), findings);
    if (const TracePtr twin = eagerTwinOf(trace, options.engine)) {
        compareWithEager(trace, findings, twin, diagnoseRun(*twin, {.engine = options.engine, .measure = false}));
    }
    return findings;
}

} // namespace

std::vector<Finding> diagnose(const Trace& trace, const AnalysisOptions& options) {
    const auto ofRun = [&](const Trace& run) { return diagnoseRun(run, options); };
    std::vector<Finding> findings = trace.job ? ranks::judgeJob(trace, ofRun) : ofRun(trace);
    for (Finding& finding : findings) {
        acceptIfAsked(trace, options.ignored, finding);
    }
    std::ranges::stable_sort(findings, comesBefore);
    return findings;
}

bool hasProblems(const std::vector<Finding>& findings) {
    return std::ranges::any_of(findings, [](const Finding& finding) { return finding.severity != Severity::Note; });
}

} // namespace retrograde
