#include "core/analysis/findings/coverage.h"

#include "core/analysis/findings/location.h"
#include "core/trace/gap_kind.h"

namespace retrograde {
namespace {

/// " (`detail`)", if there is one.
Message named(const Gap& gap) {
    return gap.detail.empty() ? "" : compose(" (`{}`)", gap.detail);
}

Message describeGap(const Trace& trace, const Gap& gap) {
    const Message at = gap.stack ? " at " + describePlace(trace, gap.stack) : "";
    const Message detail = Message::quoted(gap.detail);
    switch (gap.kind) {
    case GapKind::FunctionTransform:
        return compose("the gradients inside a `torch.func` or `vmap` transform{}{} were not examined", named(gap), at);
    case GapKind::ForwardMode:
        return compose("the tangents of forward-mode differentiation{} were not examined", at);
    case GapKind::TensorSubclass:
        return compose("what a tensor subclass{} does with its ops{} was not examined", named(gap), at);
    case GapKind::ChildProcess:
        return compose("a child process{} that starts{} was not recorded", named(gap), at.empty() ? " in the run" : at);
    case GapKind::EarlierGraph:
        return compose("backward goes through a graph whose forward pass is not in the recording{}{}", named(gap), at);
    case GapKind::CompiledRegion:
        return compose("the ops inside a compiled region{} were not examined{}; `record --eager` runs them uncompiled",
                       at, detail.empty() ? "" : ", because of " + detail);
    case GapKind::UncheckedRegion:
        return compose("the results of a compiled region{} were not compared with those of its source, because of {}",
                       at, detail);
    case GapKind::ReplayDiffers:
        return compose("the replay differs from what PyTorch did{}, so a silent fault after that may be missed: {}", at,
                       detail);
    case GapKind::LostTrack:
        return compose("the replay could not follow{} for want of {}, and went on from what PyTorch did", at, detail);
    case GapKind::UnknownTensors:
        return compose("some events{} concern tensors whose origin was not recorded", at);
    case GapKind::RecorderProblem:
        return compose("the recorder failed{}, so part of the run is missing: {}", at, detail);
    case GapKind::GradientsDiffer:
        return compose("the replay's gradients are far from PyTorch's{}, so its values cannot be trusted", at);
    case GapKind::MissingValues:
        return compose("a check{} needed values that the run does not have{}", at, detail.empty() ? "" : ": " + detail);
    case GapKind::TracedCode:
        return compose("the ops that `torch.jit.trace` ran{} were not examined", at);
    case GapKind::CompiledAutograd:
        return compose("backward passes under compiled autograd{} were not examined", at);
    case GapKind::CudaGraph:
        return compose("the replays of a CUDA graph{} were not examined", at);
    case GapKind::Unfinished:
        return compose("the run was killed or is still going on, so what follows its last saved moment{} is missing",
                       at);
    case GapKind::UnexplainedExit:
        return compose("the program exited with status {}, and the recorder saw no error that explains it", detail);
    case GapKind::IterationsLeftOut:
        return compose("ops were examined only in the iterations of `--iterations {}`; the ledger covers the rest",
                       gap.detail);
    case GapKind::UnlikeIterations:
        return compose("{} dropped iterations ran known ops in an order that no kept one has", detail);
    case GapKind::MissingRanks:
        return compose("no file of {} was given, so a fault there may be missed", gap.detail);
    case GapKind::UnreplayedRanks:
        return compose("of {} ranks only the collectives, replicas, non-finite numbers and errors were examined; "
                       "`check` on a rank's own file examines its ops",
                       gap.detail);
    }
    return {};
}

} // namespace

Coverage coverageOf(const Trace& trace) {
    Coverage coverage;
    for (const Gap& gap : trace.gaps) {
        coverage.gaps.push_back({describeGap(trace, gap).sentence(), gap.stack});
    }
    return coverage;
}

} // namespace retrograde
