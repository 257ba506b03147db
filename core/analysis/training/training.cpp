#include "core/analysis/training/training.h"

#include "core/analysis/training/checks.h"

namespace retrograde {

std::vector<Finding> findTrainingFaults(const Trace& trace) {
    using namespace training;
    if (!trace.ledger && trace.iterations.size() < 2) {
        return {};
    }
    const std::shared_ptr<const Ledger> ledger = ledgerOf(trace);
    const Run run{trace, *ledger, followGradients(*ledger)};
    std::vector<Finding> findings;
    for (const auto check : {findUnsteppedParameters, findDiscardedGradients, findStaleGradients, findMissingBackward,
                             findMisplacedClips, findLostUpdates, findDivergence, findNonFiniteUpdate}) {
        for (Finding& finding : check(run)) {
            findings.push_back(std::move(finding));
        }
    }
    return findings;
}

bool supersedes(const Finding& cause, const Finding& effect) {
    using enum FindingKind;
    const bool isNoEarlier = effect.iteration >= cause.iteration;
    const bool isNonFinite = effect.kind == NonFiniteGradient || effect.kind == NonFiniteLoss;
    if (cause.kind == Divergence) {
        return (isNonFinite || effect.kind == NonFiniteUpdate) && isNoEarlier;
    }
    if (cause.kind == NonFiniteUpdate) {
        return isNonFinite && isNoEarlier;
    }
    if (cause.kind == StaleGradient) {
        return effect.kind == Divergence;
    }
    if (cause.kind == DisconnectedParameter) {
        return effect.kind == MissingBackward;
    }
    if (cause.kind == UnsteppedParameter) {
        // The parameters that were copied or replaced are cut off from the loss by that, before the loop.
        const auto& unstepped = std::get<evidence::UnsteppedParameter>(*cause.evidence);
        const bool replaces = unstepped.reason == evidence::UnsteppedParameter::Reason::MadeAfterOptimizer;
        return replaces && effect.kind == DisconnectedParameter && !effect.iteration;
    }
    if (cause.kind == MisplacedClip) {
        return effect.kind == LostUpdate;
    }
    if (cause.kind == DiscardedGradient) {
        return effect.kind == MisplacedClip;
    }
    return false;
}

} // namespace retrograde
