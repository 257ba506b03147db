#include "core/analysis/diagnosis/diagnose.h"

#include "core/analysis/errors/errors.h"
#include "core/analysis/findings/location.h"
#include "core/analysis/warnings/warnings.h"

#include <algorithm>
#include <set>

namespace retrograde {
namespace {

/// Errors are already in the order of the run and come first, so the positions in `racesWith` hold.
bool comesBefore(const Finding& a, const Finding& b) {
    if (a.severity != b.severity) {
        return a.severity < b.severity;
    }
    return a.severity != Severity::Error && a.step < b.step;
}

} // namespace

std::vector<Finding> diagnose(const Trace& trace, const AnalysisOptions& options) {
    std::vector<Finding> findings = explainFailures(trace);
    std::set<std::tuple<FindingKind, Severity, LineKey>> told;
    const auto add = [&](std::vector<Finding> more) {
        if (options.engine.progress && options.engine.progress->cancelled) {
            throw Cancelled();
        }
        for (Finding& finding : more) {
            if (told.emplace(finding.kind, finding.severity, lineKey(trace, finding.causedAt)).second) {
                findings.push_back(std::move(finding));
            }
        }
    };
    add(findNonFiniteGradients(trace));
    add(findSilentMutations(trace, options.measure ? &options.engine : nullptr));
    add(findDisconnectedParameters(trace));
    add(findGraphLeaks(trace));
    add(findIdleSums(trace));
    if (options.gradcheck) {
        add(findWrongGradients(trace, options.engine));
    }
    std::ranges::stable_sort(findings, comesBefore);
    return findings;
}

bool hasProblems(const std::vector<Finding>& findings) {
    return std::ranges::any_of(findings, [](const Finding& finding) { return finding.severity != Severity::Note; });
}

} // namespace retrograde
