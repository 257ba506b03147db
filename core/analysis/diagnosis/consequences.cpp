#include "core/analysis/diagnosis/consequences.h"

#include "core/analysis/findings/evidence.h"
#include "core/analysis/findings/wording.h"
#include "core/analysis/training/training.h"

#include <algorithm>

namespace retrograde {
namespace {

bool isContextCycle(const Finding& finding) {
    const auto* leak = std::get_if<evidence::GraphLeak>(finding.evidence.get());
    return leak != nullptr && leak->isOnContext;
}

bool explains(const Trace& trace, const Finding& cause, const Finding& effect) {
    if (cause.severity == Severity::Note) {
        return false;
    }
    if (effect.kind == FindingKind::DeadLossTerm) {
        return cause.kind == FindingKind::DisconnectedParameter && onSameLine(trace, cause.causedAt, effect.causedAt);
    }
    if (effect.kind == FindingKind::GraphLeak && !isContextCycle(effect)) {
        // The pile is the cycle's doing, unless another line is seen to keep it.
        const auto& leak = std::get<evidence::GraphLeak>(*effect.evidence);
        return isContextCycle(cause) && !leak.join && (!leak.kept || trace.tensors[leak.kept].stack == effect.causedAt);
    }
    return supersedes(cause, effect);
}

void endWithFailure(const Trace& trace, Finding& finding) {
    const Failure& failure = trace.failures[finding.failure];
    finding.severity = Severity::Error;
    finding.raisedAt = failure.stack;
    finding.story.push_back({Role::Failed, "and so the run ends here", failure.stack, failure.step});
    finding.notes.push_back(compose("the run then ends with `{}`{}{}", failure.exception.str(),
                                    failure.message.empty() ? "" : ": ", Message::quoted(failure.message))
                                .sentence());
}

} // namespace

void addWarnings(const Trace& trace, std::vector<Finding> warnings, std::vector<Finding>& errors) {
    std::vector<bool> isExplained(warnings.size());
    for (std::size_t i = 0; i < warnings.size(); ++i) {
        const auto cause = std::ranges::find_if(warnings, [&](const Finding& other) {
            return &other != &warnings[i] && explains(trace, other, warnings[i]);
        });
        isExplained[i] = cause != warnings.end();
        if (isExplained[i] && warnings[i].failure) {
            cause->failure = warnings[i].failure;
        }
    }
    for (std::size_t i = 0; i < warnings.size(); ++i) {
        Finding& warning = warnings[i];
        if (isExplained[i]) {
            continue;
        }
        const auto echo = std::ranges::find(errors, warning.failure, &Finding::failure);
        if (warning.failure && echo != errors.end()) {
            endWithFailure(trace, warning);
            warning.racesWith = echo->racesWith;
            *echo = std::move(warning);
        } else {
            errors.push_back(std::move(warning));
        }
    }
}

} // namespace retrograde
