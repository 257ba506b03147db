#include "core/analysis/errors/errors.h"

#include "core/analysis/errors/tellers.h"
#include "core/analysis/findings/queries.h"
#include "core/trace/fault_detail.h"

#include <algorithm>

#include <map>
#include <tuple>

namespace retrograde {
namespace {

/// A story may search the whole run, so only this many are told. The failure that ended the run always is.
constexpr std::size_t kMostStories = 100;

stories::Teller* tellerOf(const Failure& failure) {
    using namespace stories;
    if (failure.detail == FaultDetail::OutOfMemory) {
        return outOfMemory;
    }
    if (failure.detail == FaultDetail::DonatedBuffer) {
        return donatedBuffer;
    }
    if (failure.detail == FaultDetail::ReducedTwice) {
        return reducedTwice;
    }
    switch (failure.kind) {
    case FaultKind::SavedTensorModified:
        return savedTensorModified;
    case FaultKind::GraphFreed:
        return graphFreed;
    case FaultKind::SavedTensorDetached:
        return savedTensorDetached;
    case FaultKind::MarkDirtyMisuse:
        return markDirtyMisuse;
    case FaultKind::NonScalarRoot:
        return nonScalarRoot;
    case FaultKind::SeedShapeMismatch:
        return seedShapeMismatch;
    case FaultKind::NoGradPath:
        return noGradPath;
    case FaultKind::UnusedInput:
        return unusedInput;
    case FaultKind::LeafModified:
        return leafModified;
    case FaultKind::ViewModified:
        return viewModified;
    case FaultKind::OverlappingWrite:
        return overlappingWrite;
    case FaultKind::InvalidGradient:
        return invalidGradient;
    case FaultKind::DtypeMismatch:
        return dtypeMismatch;
    case FaultKind::NonLeafUse:
        return nonLeafUse;
    case FaultKind::NotDifferentiable:
        return notDifferentiable;
    case FaultKind::CheckpointMismatch:
        return checkpointMismatch;
    case FaultKind::InferenceTensor:
        return inferenceTensor;
    case FaultKind::BackwardRaised:
        return backwardRaised;
    case FaultKind::ForwardRaised:
        break;
    }
    return forwardRaised;
}

/// Shows a failure inside a node within the backward call, and the nodes, that enclose it.
void addEnclosingCalls(const Trace& trace, const Failure& failure, Story& story) {
    constexpr int kMostLevels = 4;
    RunId run = failure.run;
    for (int level = 0; run && level < kMostLevels; ++level) {
        const NodeId node = trace.runs[run].node;
        const CallRecord& call = trace.calls[trace.runs[run].call];
        if (!onSameLine(trace, call.stack, failure.stack)) {
            story.add(Role::Context, compose("this backward runs {}", nodeName(trace, node)), call.stack, call.start,
                      node);
        }
        run = call.outer;
    }
}

/// Failures with equal keys have one cause, which is known without telling their stories.
auto causeKey(const Trace& trace, const Failure& failure) {
    StackId cause = failure.blame;
    if (failure.slot && failure.kind == FaultKind::SavedTensorModified) {
        const auto writes = bumpsSinceSave(trace, failure.slot, failure.event);
        cause = writes.empty() ? StackId() : trace.writes[writes.front()].stack;
    } else if (failure.slot && trace.slots[failure.slot].releasedBy && failure.kind == FaultKind::GraphFreed) {
        cause = trace.calls[trace.slots[failure.slot].releasedBy].stack;
    }
    const StackId made = failure.node && !cause ? trace.nodes[failure.node].stack : StackId();
    return std::tuple(failure.kind, failure.outcome == Outcome::Caught, lineKey(trace, cause ? cause : failure.stack),
                      made);
}

/// The node of the outermost call under which a failure happened.
NodeId outermostNode(const Trace& trace, RunId run) {
    while (trace.calls[trace.runs[run].call].outer) {
        run = trace.calls[trace.runs[run].call].outer;
    }
    return trace.runs[run].node;
}

/// Two errors of one call race if neither node waits for the other.
void markRaces(const Trace& trace, std::vector<Finding>& findings) {
    struct Runner {
        std::size_t finding;
        std::size_t position;
        std::vector<bool> waitsFor;
    };
    std::map<CallId, std::vector<Runner>> byCall;
    for (std::size_t i = 0; i < findings.size() && findings.size() > 1; ++i) {
        const RunId run = trace.failures[findings[i].failure].run;
        if (run && findings[i].severity == Severity::Error) {
            const CallId call = outermostCall(trace, trace.runs[run].call);
            const NodeId node = outermostNode(trace, run);
            if (const PlannedNode* planned = trace.planned(call, node)) {
                const std::size_t position = planned - trace.calls[call].plan.data();
                byCall[call].push_back({i, position, nodesLeadingTo(trace, call, node)});
            }
        }
    }
    for (const auto& [call, runners] : byCall) {
        for (const Runner& one : runners) {
            Finding& finding = findings[one.finding];
            std::vector<Message> rivals;
            for (const Runner& other : runners) {
                if (!one.waitsFor[other.position] && !other.waitsFor[one.position]) {
                    const Finding& rival = findings[other.finding];
                    finding.racesWith.push_back(other.finding);
                    rivals.push_back(asCode(kindId(rival.kind)) + " at " + describePlace(trace, rival.causedAt));
                }
            }
            if (!rivals.empty()) {
                finding.notes.push_back(compose(
                    "This error races with {}: neither node waits for the other, so on several devices either may "
                    "surface first, and a test that expects one of them is flaky.",
                    listText(rivals)));
            }
        }
    }
}

} // namespace

Finding explainFailure(const Trace& trace, FailureId id) {
    const Failure& failure = trace.failures[id];
    const bool caught = failure.outcome == Outcome::Caught;
    Story story(trace);
    story.finding.failure = id;
    story.finding.node = failure.node;
    story.finding.raisedAt = failure.stack;
    story.finding.causedAt = failure.stack;
    story.finding.culprit = failure.instruction;
    story.finding.step = failure.step;
    story.finding.tensor = failure.tensor;
    story.finding.slot = failure.slot;
    const Evidence evidence = tellerOf(failure)(trace, failure, story);
    addEnclosingCalls(trace, failure, story);
    if (!failure.thread.empty()) {
        story.note("this ends the thread `{}`, not the main one", failure.thread.str());
    }
    if (failure.wasHandled) {
        story.note("a handler catches this error, and then ends the run");
    }
    if (caught) {
        story.note("the program catches this error and goes on");
    }
    Finding finding = story.finish(evidence);
    finding.severity = caught ? Severity::Note : Severity::Error;
    return finding;
}

std::vector<Finding> explainFailures(const Trace& trace) {
    std::vector<Finding> findings;
    std::vector<std::size_t> repeats;
    std::map<decltype(causeKey(trace, {})), std::size_t> byKey;
    std::map<std::tuple<FindingKind, Severity, LineKey>, std::size_t> byCause;
    for (const Failure& failure : trace.failures) {
        // Catching an ordinary exception is control flow, not a finding.
        if (failure.outcome == Outcome::Caught && failure.kind == FaultKind::ForwardRaised) {
            continue;
        }
        const auto key = causeKey(trace, failure);
        if (const auto known = byKey.find(key); known != byKey.end()) {
            ++repeats[known->second];
            continue;
        }
        if (byKey.size() >= kMostStories && failure.outcome != Outcome::Fatal) {
            continue;
        }
        Finding finding = explainFailure(trace, trace.failures.idOf(failure));

        const auto [entry, isNew] =
            byCause.try_emplace({finding.kind, finding.severity, lineKey(trace, finding.causedAt)}, findings.size());
        byKey[key] = entry->second;
        if (isNew) {
            findings.push_back(std::move(finding));
            repeats.push_back(0);
        } else {
            ++repeats[entry->second];
        }
    }
    for (std::size_t i = 0; i < findings.size(); ++i) {
        if (repeats[i] > 0) {
            findings[i].notes.push_back(
                compose("The same line causes {} later in the run.", counted(repeats[i], "more failure")));
        }
    }
    std::stable_partition(findings.begin(), findings.end(),
                          [](const Finding& finding) { return finding.severity == Severity::Error; });
    markRaces(trace, findings);
    return findings;
}

} // namespace retrograde
