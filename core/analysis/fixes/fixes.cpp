// Tries each remedy. A run stops at its first error, so a good fix may only lay bare the next one; that is then
// fixed in turn, and the user gets the edits together.

#include "core/analysis/fixes/fixes.h"

#include "core/analysis/findings/kinds.h"
#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/regions.h"
#include "core/analysis/findings/retelling.h"
#include "core/analysis/findings/wording.h"
#include "core/analysis/fixes/candidate.h"
#include "core/analysis/fixes/diff.h"
#include "core/analysis/fixes/effects.h"
#include "core/analysis/fixes/patches.h"
#include "core/analysis/fixes/program_edits.h"
#include "core/engine/replay.h"
#include "core/load/input_error.h"
#include "core/load/script/model_file.h"

#include <algorithm>

namespace retrograde {
namespace fixes {
namespace {

/// Work is counted in ops, so that the result does not depend on the machine. This is a few seconds' worth.
constexpr std::int64_t kTotalWork = 600'000;
constexpr std::int64_t kWorkPerRun = 500;
constexpr std::int64_t kBytesPerWork = 16 << 10;
constexpr int kMostFollowUps = 5;

std::int64_t workOf(const Trace& trace) {
    std::int64_t bytes = 0;
    for (const StorageRecord& storage : trace.storages) {
        bytes += std::min(storage.bytes, kTotalWork * kBytesPerWork);
    }
    const bool hasValues = std::any_of(trace.storages.begin(), trace.storages.end(),
                                       [](const StorageRecord& storage) { return storage.values != nullptr; });
    return kWorkPerRun + std::ssize(trace.ops) + (hasValues ? bytes / kBytesPerWork : 0);
}

const std::string& sourceOf(const Trace& trace) {
    return trace.sources().file(FileId(0)).text();
}

/// Whether a run was refused for going on too long.
bool isAboutLength(std::optional<Limit> limit) {
    return limit == Limit::Ops || limit == Limit::Steps || limit == Limit::TraceBytes || limit == Limit::LoopNodes;
}

/// A replay has no ledger, so it cannot judge what became of the gradients.
bool needsLedger(FindingKind kind) {
    return kind >= FindingKind::UnsteppedParameter && kind <= FindingKind::NonFiniteUpdate;
}

/// Whether a replay can show that the finding is gone.
bool canReplay(const Trace& trace, const Finding& finding, const Remedy& remedy) {
    // It does not raise an error that it took on PyTorch's word, and without values it meets no NaN.
    const bool isAdopted = finding.failure && trace.failures[finding.failure].isQuoted;
    // After an edit inside a region the compiler would make other graphs.
    if (std::ranges::any_of(remedy.edits, [&](const Edit& edit) {
            return regionOpOf(trace, edit.op) || regionOf(trace, edit.function) != nullptr;
        })) {
        return false;
    }
    return !isAdopted && std::ranges::none_of(remedy.edits, [&](const Edit& edit) {
        if (edit.kind == EditKind::ClampOperand) {
            return !trace.valueAt(edit.tensor, trace.ops[edit.op].start).hasValues();
        }
        // A buffer must be detached before it is written again, and the replay would detach it where it is read.
        if (edit.kind == EditKind::DetachCarried) {
            return !trace.bumpsOf(trace.tensors[edit.tensor].counter).empty();
        }
        // A recording does not say where a block without gradients ends.
        return isOnlyText(edit.kind) || edit.kind == EditKind::LeaveNoGrad;
    });
}

class Fixer {
public:
    Fixer(const Trace& trace, const std::vector<Finding>& findings, const AnalysisOptions& options)
        : original_(trace), findings_(findings), options_(options) {
        options_.measure = false;
        options_.engine.runFirst = {};
    }

    std::vector<Fix> fixesFor(const Finding& finding) {
        std::vector<Candidate> candidates;
        for (const Remedy& remedy : remediesFor(original_, finding)) {
            Candidate candidate = attempt(original_, finding, remedy, 0);
            measure(finding, candidate);
            const bool deletesWrite = remedy.mustKeepLoss && candidate.changesLoss();
            const bool doesNotApply = remedy.needsPatch && !candidate.isWritten();
            if (candidate.result != Candidate::Result::Useless && !deletesWrite && !doesNotApply) {
                candidates.push_back(std::move(candidate));
            }
        }
        return present(original_, finding, std::move(candidates));
    }

private:
    bool isModelFile() const { return original_.inputKind == InputKind::ModelFile; }

    Candidate attempt(const Trace& trace, const Finding& finding, const Remedy& remedy, int depth) {
        Candidate untried{.summary = remedy.summary,
                          .hides = remedy.hides,
                          .alters = remedy.alters,
                          .correctsForward = remedy.correctsForward};
        untried.caveats.add(remedy.caveat);
        if (remedy.edits.empty()) {
            return untried;
        }
        std::vector<Patch> patches = patchesFor(trace, remedy);
        std::erase_if(patches, [&](const Patch& patch) { return !patchedTexts(trace.sources(), patch); });
        if (isModelFile()) {
            return attemptOnFile(trace, finding, std::move(untried), patches, depth);
        }
        untried.patches = std::move(patches);
        if (!canReplay(trace, finding, remedy) || !canAfford(trace, untried)) {
            return untried;
        }
        const std::shared_ptr<const Program> program = editProgram(trace, remedy);
        if (!program) {
            return untried;
        }
        const auto start = [&] {
            const std::shared_ptr<Trace> replayed = replay(program, limited(options_.engine));
            replayed->inputKind = original_.inputKind;
            return replayed;
        };
        Candidate tried = judge(trace, finding, untried, start, depth);
        // A replay takes many values from the recording, which may bring back what the clamp has prevented.
        const bool provesNothing =
            remedy.edits[0].kind == EditKind::ClampOperand && tried.result != Candidate::Result::Clean;
        return provesNothing ? untried : tried;
    }

    Candidate attemptOnFile(const Trace& trace, const Finding& finding, Candidate untried,
                            const std::vector<Patch>& patches, int depth) {
        if (patches.empty()) {
            untried.result = Candidate::Result::Unwritten;
            return untried;
        }
        Candidate best{.result = Candidate::Result::Useless};
        for (const Patch& patch : patches) {
            Candidate candidate = untried;
            candidate.source = patchedTexts(trace.sources(), patch)->begin()->second;
            if (canAfford(trace, candidate)) {
                const std::string source = *candidate.source;
                candidate = judge(
                    trace, finding, std::move(candidate), [&] { return runSource(source, options_.engine); }, depth);
            }
            if (candidate.result < best.result && (!patch.isGuess || candidate.result != Candidate::Result::Untried)) {
                best = std::move(candidate);
            }
            if (best.result == Candidate::Result::Clean) {
                break;
            }
        }
        return best;
    }

    bool canAfford(const Trace& trace, Candidate& candidate) const {
        const bool can = workOf(trace) <= workLeft_;
        candidate.observed.add(can ? "" : "It was not tried, because the run is too large to repeat for every fix.");
        return can;
    }

    /// A script that no longer fails may go on for hours.
    EngineOptions limited(EngineOptions options) const {
        options.limits.ops = std::min(options.limits.ops, std::max<std::int64_t>(workLeft_, kWorkPerRun));
        return options;
    }

    TracePtr runSource(const std::string& source, const EngineOptions& options) const {
        return runModelFile(original_.path, source, RunOptions{limited(options)});
    }

    /// Null, with the reason added to `caveats`, if the run was refused.
    TracePtr run(const std::function<TracePtr()>& start, Caveats& caveats) {
        std::string reason;
        std::optional<Limit> limit;
        try {
            TracePtr trace = start();
            workLeft_ -= workOf(*trace);
            return trace;
        } catch (const InputError& error) {
            reason = error.reason;
            limit = error.limit;
        } catch (const LimitExceeded& refusal) {
            reason = refusal.what();
            limit = refusal.limit();
        } catch (const Refusal& refusal) {
            reason = refusal.what();
        }
        if (isAboutLength(limit)) {
            workLeft_ = 0;
            caveats.add("The edited program runs for too long to be tried to its end.");
        } else {
            workLeft_ -= workOf(original_);
            caveats.add(
                compose("the edited program could not be run to its end: {}", Message::quoted(reason)).sentence());
        }
        return nullptr;
    }

    /// Whether a finding of a later run is the same as one of an earlier run.
    bool isSame(const Trace& before, const Finding& old, const Trace& after, const Finding& found) const {
        if (old.kind != found.kind) {
            return false;
        }
        const Location then = locate(before, old.causedAt);
        const int line =
            isModelFile() ? Diff(sourceOf(before), sourceOf(after)).lineAfter(then.span.line) : then.span.line;
        const Location now = locate(after, found.causedAt);
        return then.file == now.file && now.span.line == line;
    }

    Candidate judge(const Trace& before, const Finding& target, Candidate candidate,
                    const std::function<TracePtr()>& start, int depth) {
        candidate.trace = run(start, candidate.observed);
        if (!candidate.trace) {
            return candidate;
        }
        const Trace& after = *candidate.trace;
        if (after.incomplete && !original_.incomplete) {
            candidate.observed.add(
                "The replay cannot try it: it needs a custom backward, a hook or other code that never "
                "ran in the recording.");
            return candidate;
        }
        for (const Finding& found : diagnose(after, options_)) {
            const auto wasThere = [&](const Finding& old) { return isSame(original_, old, after, found); };
            const bool remains = isSame(before, target, after, found);
            if (found.severity == Severity::Note || (!isModelFile() && needsLedger(found.kind)) ||
                (!remains && std::any_of(findings_.begin(), findings_.end(), wasThere) &&
                 (found.severity == Severity::Warning || options_.engine.keepGoing))) {
                continue;
            }
            // One write can spoil what several nodes saved, and each of them may need the same edit.
            const bool isNoProgress = remains && isSameMaker(before, target, after, found);
            const bool isBroken = found.kind == FindingKind::ForwardRaised && !isNew(after, found);
            candidate.result = isNoProgress || isBroken ? Candidate::Result::Useless : Candidate::Result::OtherProblem;
            return candidate.result == Candidate::Result::Useless
                       ? candidate
                       : followUp(std::move(candidate), found, remains, depth);
        }
        candidate.result = keepsBackwardCalls(original_, after) ? Candidate::Result::Clean : Candidate::Result::Useless;
        return candidate;
    }

    bool isSameMaker(const Trace& before, const Finding& old, const Trace& after, const Finding& found) const {
        const Span then = locate(before, old.createdAt).span;
        const Span now = locate(after, found.createdAt).span;
        if (!isModelFile() || then.line == 0) {
            return then == now;
        }
        return Diff(sourceOf(before), sourceOf(after)).lineAfter(then.line) == now.line;
    }

    /// Whether a failure lies beyond all that the original run reached, so that the edit is not what broke it.
    bool isNew(const Trace& after, const Finding& found) const {
        const auto userOps = [](const Trace& trace, EventId until) {
            return std::count_if(trace.ops.begin(), trace.ops.end(),
                                 [&](const OpRecord& op) { return op.phase == Phase::Program && op.start < until; });
        };
        return original_.fatalFailure() && keepsBackwardCalls(original_, after) && !after.calls.empty() &&
               after.calls.back().end &&
               userOps(after, after.failures[found.failure].event) >= userOps(original_, original_.lastEvent);
    }

    /// An edited replay keeps its sources, so the patches of one fault and of the next fit the same text.
    std::vector<Patch> joined(std::vector<Patch> first, const std::vector<Patch>& next) const {
        for (Patch& patch : first) {
            Patch both = patch;
            if (!next.empty()) {
                both.add(next.front());
            }
            const bool isWhole = !next.empty() && patchedTexts(original_.sources(), both);
            patch = isWhole ? std::move(both) : Patch{patch.replacements, true};
        }
        return first;
    }

    Candidate followUp(Candidate candidate, const Finding& next, bool isSameFault, int depth) {
        const Trace& trace = *candidate.trace;
        for (const Remedy& remedy : depth < kMostFollowUps ? remediesFor(trace, next) : std::vector<Remedy>()) {
            Candidate further = remedy.hides != candidate.hides || remedy.alters
                                    ? Candidate()
                                    : attempt(trace, next, remedy, depth + 1);
            if (further.result == Candidate::Result::Clean) {
                further.patches = joined(candidate.patches, further.patches);
                further.alters = candidate.alters;
                further.correctsForward = candidate.correctsForward;
                further.summary = candidate.summary + "; then " + further.summary.uncapitalized();
                candidate.caveats.add(further.caveats);
                further.caveats = candidate.caveats;
                further.hides = candidate.hides;
                return further;
            }
        }
        candidate.result = isSameFault ? Candidate::Result::Useless : candidate.result;
        if (next.kind == FindingKind::DisconnectedParameter && !isSameFault) {
            candidate.hides = true;
            candidate.caveats.add("This only hides the error, by freezing a weight.");
        }
        candidate.observed.add(compose("This finding then goes, but another appears: {} at {}.",
                                       asCode(kindId(next.kind)), describePlace(trace, next.causedAt)));
        return candidate;
    }

    void measure(const Finding& finding, Candidate& candidate) {
        if (candidate.result != Candidate::Result::Clean) {
            return;
        }
        const Failure* failure = finding.failure ? &original_.failures[finding.failure] : nullptr;
        const EventId event = failure != nullptr ? failure->event
                              : finding.step     ? original_.steps[finding.step].event
                                                 : EventId(0);
        // A refused write was never done, so what the script meant to compute comes from a run that steps over it.
        if (failure != nullptr && !failure->call && isModelFile() && !intended_ && workOf(original_) <= workLeft_) {
            EngineOptions options = options_.engine;
            options.keepGoing = true;
            Caveats ignored;
            intended_ = run([&] { return runSource(sourceOf(original_), options); }, ignored);
        }
        candidate.changed = changedForwardValue(intended_ ? *intended_ : original_, event, *candidate.trace);
    }

    const Trace& original_;
    const std::vector<Finding>& findings_;
    AnalysisOptions options_;
    std::int64_t workLeft_ = kTotalWork;
    TracePtr intended_;
};

} // namespace
} // namespace fixes

void proposeFixes(const Trace& trace, std::vector<Finding>& findings, const AnalysisOptions& options) {
    fixes::Fixer fixer(trace, findings, options);
    for (Finding& finding : findings) {
        if (finding.severity == Severity::Note) {
            continue;
        }
        if (const Original* original = finding.original.get()) {
            finding.fixes = fixes::Fixer(*original->trace, *original->findings, options).fixesFor(original->finding());
        } else {
            finding.fixes = fixer.fixesFor(finding);
        }
    }
}

} // namespace retrograde
