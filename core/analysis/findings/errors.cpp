#include "core/analysis/findings/errors.h"

#include "core/analysis/findings/error_stories.h"
#include "core/analysis/findings/queries.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

namespace retrograde {
namespace {

struct ErrorKind {
    FaultKind kind;
    std::string_view name;
    stories::Teller* tell;
};

constexpr std::array kErrorKinds{
    ErrorKind{FaultKind::SavedTensorModified, "saved-tensor-modified", stories::savedTensorModified},
    ErrorKind{FaultKind::GraphFreed, "graph-freed", stories::graphFreed},
    ErrorKind{FaultKind::SavedTensorDetached, "saved-tensor-detached", stories::savedTensorDetached},
    ErrorKind{FaultKind::MarkDirtyMisuse, "mark-dirty-misuse", stories::markDirtyMisuse},
    ErrorKind{FaultKind::NonScalarRoot, "non-scalar-root", stories::nonScalarRoot},
    ErrorKind{FaultKind::SeedShapeMismatch, "seed-shape-mismatch", stories::seedShapeMismatch},
    ErrorKind{FaultKind::NoGradPath, "no-grad-path", stories::noGradPath},
    ErrorKind{FaultKind::UnusedInput, "unused-input", stories::unusedInput},
    ErrorKind{FaultKind::LeafModified, "leaf-modified", stories::leafModified},
    ErrorKind{FaultKind::ViewModified, "view-modified", stories::viewModified},
    ErrorKind{FaultKind::OverlappingWrite, "overlapping-write", stories::overlappingWrite},
    ErrorKind{FaultKind::InvalidGradient, "invalid-gradient", stories::invalidGradient},
    ErrorKind{FaultKind::BackwardRaised, "backward-raised", stories::backwardRaised},
    ErrorKind{FaultKind::NotDifferentiable, "not-differentiable", stories::notDifferentiable},
    ErrorKind{FaultKind::CheckpointMismatch, "checkpoint-mismatch", stories::checkpointMismatch},
    ErrorKind{FaultKind::InferenceTensor, "inference-tensor", stories::inferenceTensor},
    ErrorKind{FaultKind::ForwardRaised, "forward-raised", stories::forwardRaised},
};

/// A story may search the whole run, so only this many are told. The failure that ended the run always is.
constexpr std::size_t kMostStories = 100;

const ErrorKind& errorKind(FaultKind kind) {
    return *std::find_if(kErrorKinds.begin(), kErrorKinds.end(), [&](const auto& row) { return row.kind == kind; });
}

/// Shows a failure inside a node within the backward call, and the nodes, that enclose it.
void addEnclosingCalls(const Trace& trace, const Failure& failure, Story& story) {
    constexpr int kMostLevels = 4;
    RunId run = failure.run;
    for (int level = 0; run && level < kMostLevels; ++level) {
        const NodeId node = trace.runs[run].node;
        const CallRecord& call = trace.calls[trace.runs[run].call];
        if (!locate(trace, call.stack).onSameLineAs(locate(trace, failure.stack))) {
            story.add(Role::Context, fmt::format("this backward runs {}", nodeName(trace, node)), call.stack,
                      call.start, node);
        }
        run = call.outer;
    }
}

/// Failures with equal keys have one cause, which is known without telling their stories.
auto causeKey(const Trace& trace, const Failure& failure) {
    StackId cause = failure.blame;
    if (failure.slot && failure.kind == FaultKind::SavedTensorModified) {
        const SlotRecord& slot = trace.slots[failure.slot];
        const auto writes = writesBetween(trace, trace.bumpsOf(slot.counter), slot.saved, failure.event);
        cause = writes.empty() ? StackId() : trace.writes[writes.front()].stack;
    } else if (failure.slot && trace.slots[failure.slot].releasedBy && failure.kind == FaultKind::GraphFreed) {
        cause = trace.calls[trace.slots[failure.slot].releasedBy].stack;
    }
    const StackId made = failure.node && !cause ? trace.nodes[failure.node].stack : StackId();
    const Location place = locate(trace, cause ? cause : failure.stack);
    return std::tuple(failure.kind, failure.outcome == Outcome::Caught, place.file, place.span.line, made);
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
            std::vector<std::string> rivals;
            for (const Runner& other : runners) {
                if (!one.waitsFor[other.position] && !other.waitsFor[one.position]) {
                    const Finding& rival = findings[other.finding];
                    finding.racesWith.push_back(other.finding);
                    rivals.push_back(asCode(rival.kind) + " at " + locationText(trace, rival.causedAt));
                }
            }
            if (!rivals.empty()) {
                finding.notes.push_back(fmt::format(
                    "This error races with {}: neither node waits for the other, so on several devices either may "
                    "surface first, and a test that expects one of them is flaky.",
                    listText(rivals)));
            }
        }
    }
}

} // namespace

void stories::addFailure(const Failure& failure, Story& story, std::string label) {
    story.add(Role::Failed, std::move(label), failure.stack, failure.event, failure.node, failure.tensor);
}

void stories::blameFailure(const Failure& failure, Story& story, std::string label) {
    addFailure(failure, story, std::move(label));
    story.finding.causedAt = failure.stack;
    story.finding.culprit = failure.instruction;
}

std::string_view kindName(FaultKind kind) {
    return errorKind(kind).name;
}

Finding explainFailure(const Trace& trace, FailureId id) {
    const Failure& failure = trace.failures[id];
    const bool caught = failure.outcome == Outcome::Caught;
    Story story(trace, std::string(kindName(failure.kind)), caught ? Severity::Note : Severity::Error);
    story.finding.failure = id;
    story.finding.node = failure.node;
    story.finding.raisedAt = failure.stack;
    story.finding.causedAt = failure.stack;
    story.finding.culprit = failure.instruction;
    story.finding.step = failure.step;
    story.finding.tensor = failure.tensor;
    story.finding.slot = failure.slot;
    errorKind(failure.kind).tell(trace, failure, story);
    addEnclosingCalls(trace, failure, story);
    if (caught) {
        story.note("the program catches this error and goes on");
    }
    return story.finish();
}

std::vector<Finding> explainFailures(const Trace& trace) {
    std::vector<Finding> findings;
    std::vector<std::size_t> repeats;
    std::map<decltype(causeKey(trace, {})), std::size_t> byKey;
    std::map<std::tuple<std::string, Severity, FileId, int>, std::size_t> byCause;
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
        const Location cause = locate(trace, finding.causedAt);
        const auto [entry, isNew] =
            byCause.try_emplace({finding.kind, finding.severity, cause.file, cause.span.line}, findings.size());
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
                fmt::format("The same line causes {} later in the run.", counted(repeats[i], "more failure")));
        }
    }
    std::stable_partition(findings.begin(), findings.end(),
                          [](const Finding& finding) { return finding.severity == Severity::Error; });
    markRaces(trace, findings);
    return findings;
}

} // namespace retrograde
