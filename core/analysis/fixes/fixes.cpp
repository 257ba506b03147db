// Tries each remedy. A run stops at its first error, so a good fix may only lay bare the next one; that is then
// fixed in turn, and the user gets the edits together.

#include "core/analysis/fixes/fixes.h"

#include "core/analysis/findings/kinds.h"
#include "core/analysis/findings/source_text.h"
#include "core/analysis/findings/wording.h"
#include "core/analysis/fixes/diff.h"
#include "core/analysis/fixes/effects.h"
#include "core/analysis/fixes/patches.h"
#include "core/analysis/fixes/program_edits.h"
#include "core/engine/replay.h"
#include "core/load/input_error.h"
#include "core/load/script/model_file.h"

#include <fmt/core.h>

#include <algorithm>

#include <filesystem>

namespace retrograde {
namespace fixes {
namespace {

/// Work is counted in ops, so that the result does not depend on the machine. This is a few seconds' worth.
constexpr std::int64_t kTotalWork = 600'000;
constexpr std::int64_t kWorkPerRun = 500;
constexpr std::int64_t kBytesPerWork = 16 << 10;
constexpr int kMostFollowUps = 5;
constexpr std::size_t kMostFixes = 4;
constexpr double kNoticeableDistance = 1e-3;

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

/// Sentences, each said once.
class Caveats {
public:
    void add(const Message& sentence) {
        if (!sentence.empty() && std::ranges::find(sentences_, sentence) == sentences_.end()) {
            sentences_.push_back(sentence);
        }
    }
    void add(const Caveats& more) {
        for (const Message& sentence : more.sentences_) {
            add(sentence);
        }
    }
    Message joined() const {
        Message all;
        for (const Message& sentence : sentences_) {
            all += all.empty() ? sentence : " " + sentence;
        }
        return all;
    }

private:
    std::vector<Message> sentences_;
};

/// Whether a run was refused for going on too long.
bool isAboutLength(std::optional<Limit> limit) {
    return limit == Limit::Ops || limit == Limit::Steps || limit == Limit::TraceBytes;
}

/// A remedy, and what became of it.
struct Trial {
    enum class Result : std::uint8_t { Clean, Untried, OtherProblem, Unwritten, Useless };

    Result result = Result::Untried;
    Message summary;
    Caveats caveats;
    bool hides = false;
    std::optional<std::string> source;
    TracePtr trace;
    std::optional<ChangedValue> changed;

    bool changesLoss() const { return changed && changed->isLoss; }
    auto rank() const { return std::tuple(hides, result, changesLoss(), changed.has_value()); }
};

class Fixer {
public:
    Fixer(const Trace& trace, const std::vector<Finding>& findings, const AnalysisOptions& options)
        : original_(trace), findings_(findings), options_(options) {
        options_.measure = false;
        options_.engine.runFirst = {};
    }

    std::vector<Fix> fixesFor(const Finding& finding) {
        std::vector<Trial> trials;
        for (const Remedy& remedy : remediesFor(original_, finding)) {
            Trial trial = attempt(original_, finding, remedy, 0);
            const auto same = [&](const Trial& other) { return trial.source && other.source == trial.source; };
            measure(finding, trial);
            const bool deletesWrite = remedy.mustKeepLoss && trial.changesLoss();
            if (trial.result != Trial::Result::Useless && !deletesWrite &&
                std::none_of(trials.begin(), trials.end(), same)) {
                trials.push_back(std::move(trial));
            }
        }
        // A remedy that we cannot write as a patch is still advice, where there is no other.
        const auto isUnwritten = [](const Trial& trial) { return trial.result == Trial::Result::Unwritten; };
        if (!std::all_of(trials.begin(), trials.end(), isUnwritten)) {
            std::erase_if(trials, isUnwritten);
        }
        // That a fix leads to another error is worth telling only if it is the tempting one, or all there is.
        if (std::any_of(trials.begin(), trials.end(),
                        [](const Trial& trial) { return trial.result == Trial::Result::Clean; })) {
            std::erase_if(
                trials, [](const Trial& trial) { return trial.result == Trial::Result::OtherProblem && !trial.hides; });
        }
        std::stable_sort(trials.begin(), trials.end(),
                         [](const Trial& a, const Trial& b) { return a.rank() < b.rank(); });
        trials.resize(std::min(trials.size(), kMostFixes));
        std::vector<Fix> fixes(trials.size());
        std::transform(trials.begin(), trials.end(), fixes.begin(),
                       [&](const Trial& trial) { return present(trial, trials.front()); });
        return fixes;
    }

private:
    bool isModelFile() const { return original_.inputKind == InputKind::ModelFile; }

    Trial attempt(const Trace& trace, const Finding& finding, const Remedy& remedy, int depth) {
        Trial untried{.summary = remedy.summary, .hides = remedy.hides};
        untried.caveats.add(remedy.caveat);
        if (remedy.edits.empty()) {
            return untried;
        }
        if (!isModelFile()) {
            untried.summary += exampleOf(trace, remedy);
            // A replay does not raise an error that it took on PyTorch's word, so it cannot show that one gone.
            const bool isAdopted = finding.failure && trace.failures[finding.failure].isQuoted;
            if (isAdopted || !canAfford(trace, untried)) {
                return untried;
            }
            const std::shared_ptr<const Program> program = editProgram(trace, remedy);
            if (!program) {
                return untried;
            }
            return judge(
                trace, finding, std::move(untried), [&] { return replay(program, limited(options_.engine)); }, depth);
        }
        std::vector<Patch> patches = patchesFor(trace, SourceMap(trace.sources(), FileId(0)), remedy);
        if (patches.empty()) {
            untried.result = Trial::Result::Unwritten;
            return untried;
        }
        Trial best{.result = Trial::Result::Useless};
        for (Patch& patch : patches) {
            Trial trial = untried;
            trial.source = applyReplacements(sourceOf(trace), std::move(patch.replacements));
            if (trial.source && canAfford(trace, trial)) {
                const std::string source = *trial.source;
                trial =
                    judge(trace, finding, std::move(trial), [&] { return runSource(source, options_.engine); }, depth);
            }
            if (trial.source && trial.result < best.result &&
                (!patch.isGuess || trial.result != Trial::Result::Untried)) {
                best = std::move(trial);
            }
            if (best.result == Trial::Result::Clean) {
                break;
            }
        }
        return best;
    }

    bool canAfford(const Trace& trace, Trial& trial) const {
        const bool can = workOf(trace) <= workLeft_;
        trial.caveats.add(can ? "" : "It was not tried, because the run is too large to repeat for every fix.");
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

    Trial judge(const Trace& before, const Finding& target, Trial trial, const std::function<TracePtr()>& start,
                int depth) {
        trial.trace = run(start, trial.caveats);
        if (!trial.trace) {
            return trial;
        }
        const Trace& after = *trial.trace;
        if (after.incomplete && !original_.incomplete) {
            trial.caveats.add("It could not be verified: the edited program needs a custom backward, a hook or "
                              "other code that never ran in the recording.");
            return trial;
        }
        for (const Finding& found : diagnose(after, options_)) {
            const auto wasThere = [&](const Finding& old) { return isSame(original_, old, after, found); };
            const bool remains = isSame(before, target, after, found);
            if (found.severity == Severity::Note ||
                (!remains && std::any_of(findings_.begin(), findings_.end(), wasThere) &&
                 (found.severity == Severity::Warning || options_.engine.keepGoing))) {
                continue;
            }
            // One write can spoil what several nodes saved, and each of them may need the same edit.
            const bool isNoProgress =
                remains && locate(after, found.createdAt).span.line == mappedLine(before, target.createdAt, after);
            const bool isBroken = found.kind == FindingKind::ForwardRaised && !isNew(after, found);
            trial.result = isNoProgress || isBroken ? Trial::Result::Useless : Trial::Result::OtherProblem;
            return trial.result == Trial::Result::Useless ? trial : followUp(std::move(trial), found, remains, depth);
        }
        trial.result = keepsBackwardCalls(original_, after) ? Trial::Result::Clean : Trial::Result::Useless;
        return trial;
    }

    int mappedLine(const Trace& before, StackId stack, const Trace& after) const {
        const int line = locate(before, stack).span.line;
        return isModelFile() && line > 0 ? Diff(sourceOf(before), sourceOf(after)).lineAfter(line) : line;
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

    Trial followUp(Trial trial, const Finding& next, bool isSameFault, int depth) {
        const Trace& trace = *trial.trace;
        for (const Remedy& remedy : depth < kMostFollowUps ? remediesFor(trace, next) : std::vector<Remedy>()) {
            Trial further = remedy.hides != trial.hides ? Trial() : attempt(trace, next, remedy, depth + 1);
            if (further.result == Trial::Result::Clean) {
                further.summary = trial.summary + "; then " + further.summary.uncapitalized();
                trial.caveats.add(further.caveats);
                further.caveats = trial.caveats;
                further.hides = trial.hides;
                return further;
            }
        }
        trial.result = isSameFault ? Trial::Result::Useless : trial.result;
        trial.caveats.add(compose("This finding then goes, but another appears: {} at {}.", asCode(kindId(next.kind)),
                                  describePlace(trace, next.causedAt)));
        return trial;
    }

    /// How the user's line would read, where the run shows beyond doubt what to change in it.
    static Message exampleOf(const Trace& trace, const Remedy& remedy) {
        const Location location = locate(trace, remedy.edits[0].stack);
        if (!location || remedy.edits[0].kind == EditKind::MoveAfter) {
            return {};
        }
        const std::string& before = trace.sources().file(location.file).text();
        const std::vector<Patch> patches =
            patchesFor(trace, SourceMap(trace.sources(), location.file), {.edits = {remedy.edits[0]}});
        const auto after =
            patches.empty() || patches[0].isGuess ? std::nullopt : applyReplacements(before, patches[0].replacements);
        const std::vector<int> lines = after ? Diff(before, *after).addedLines() : std::vector<int>();
        return lines.size() == 1 ? ": " + asCode(codeOf(SourceFile("", *after, true), {.line = lines[0]})) : "";
    }

    void measure(const Finding& finding, Trial& trial) {
        if (trial.result != Trial::Result::Clean) {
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
        trial.changed = changedForwardValue(intended_ ? *intended_ : original_, event, *trial.trace);
    }

    Fix present(const Trial& trial, const Trial& first) const {
        Fix fix{.summary = trial.summary + ".",
                .patchedSource = trial.source,
                .verified = trial.result == Trial::Result::Clean};
        if (trial.source) {
            fix.patch = Diff(sourceOf(original_), *trial.source)
                            .unified(std::filesystem::path(original_.path).filename().string());
        }
        Caveats caveats = trial.caveats;
        if (trial.changed) {
            caveats.add(compose("It changes the forward value of {}.",
                                trial.changesLoss() ? "the loss" : asCode(trial.changed->name)));
        }
        if (fix.verified && &trial != &first && first.result == Trial::Result::Clean) {
            if (const auto distance = gradientDistance(*first.trace, *trial.trace);
                distance && *distance > kNoticeableDistance) {
                const std::string percent = fmt::format("{:.{}f}", 100 * *distance, *distance < 0.1 ? 1 : 0);
                caveats.add(
                    compose("Its gradients differ from those of the first fix by {}%.", Message::value(percent)));
            }
        }
        if (fix.verified && original_.inputKind == InputKind::Recording && original_.fatalFailure()) {
            caveats.add("It was tried on the recorded part of the run, which ends at this error.");
        }
        fix.caveat = caveats.joined();
        return fix;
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
        if (finding.severity != Severity::Note) {
            finding.fixes = fixer.fixesFor(finding);
        }
    }
}

} // namespace retrograde
