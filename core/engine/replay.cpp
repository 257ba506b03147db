#include "core/engine/replay.h"

#include "core/engine/replay/replayer.h"
#include "core/trace/gap_kind.h"

#include <algorithm>

namespace retrograde {
namespace {

void noteDifferences(Trace& trace, const ReplayCheck& check) {
    const bool hasLostTrack = std::ranges::count(trace.gaps, GapKind::LostTrack, &Gap::kind) > 0;
    if (!check.agrees && !hasLostTrack) {
        trace.addGap({GapKind::ReplayDiffers, check.firstDifferenceAt, check.firstDifference});
    }
    if (check.hasFarGradients) {
        trace.addGap({GapKind::GradientsDiffer, {}, {}});
    }
}

} // namespace

std::shared_ptr<Trace> replay(std::shared_ptr<const Program> program, const EngineOptions& options) {
    const std::shared_ptr<const Program> held = std::move(program);
    return Replayer(held, options).run();
}

std::shared_ptr<Trace> replayChecked(const std::shared_ptr<const Program>& program, const EngineOptions& options,
                                     const CheckOptions& check) {
    std::set<std::string> distrusted;
    std::optional<ReplayCheck> firstDisagreement;
    // Each round but the last adds to the ops that are run as opaque.
    for (;;) {
        const std::size_t before = distrusted.size();
        Replayer replayer(program, options);
        replayer.follow(check, distrusted);
        std::shared_ptr<Trace> trace = replayer.run();
        ReplayCheck result = trace->replay.value_or(ReplayCheck());
        // A derivative that the engine refused is no difference, once the next round has run that op as opaque.
        if (!firstDisagreement && !result.agrees && !replayer.hasRefusedDerivative()) {
            firstDisagreement = result;
        }
        distrusted.merge(replayer.suspects());
        if (distrusted.size() > before) {
            continue;
        }
        if (firstDisagreement) {
            firstDisagreement->opaqueOps = std::move(result.opaqueOps);
            result = std::move(*firstDisagreement);
        }
        noteDifferences(*trace, result);
        trace->replay = std::move(result);
        return trace;
    }
}

} // namespace retrograde
