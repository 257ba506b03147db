#include "app/trial/trials.h"

#include "app/trial/held_run.h"
#include "core/analysis/findings/wording.h"
#include "core/analysis/fixes/fixes.h"
#include "core/analysis/fixes/plan.h"
#include "core/load/input_error.h"
#include "core/load/recording/recording.h"
#include "core/trace/iterations.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace retrograde::trial {
namespace {

constexpr int kMostFollowUps = 3;
/// Python and PyTorch take about this long to start.
constexpr double kLeastSeconds = 5;
constexpr double kUsualBudgetSeconds = 600;
constexpr double kSecondsBetweenLooks = 20;

std::string durationText(double seconds) {
    if (seconds < 100) {
        return fmt::format("{:.0f} s", seconds);
    }
    return seconds < 6000 ? fmt::format("{:.0f} min", seconds / 60) : fmt::format("{:.1f} h", seconds / 3600);
}

double secondsOfTrial(const Trace& trace, const Finding& finding, double seconds) {
    const auto made = static_cast<double>(iterationCount(trace));
    const auto needed = static_cast<double>(fixes::iterationsToTry(trace, finding));
    // Of a run that failed at once, most of the time went into starting.
    const double share = std::min(needed / std::max(made, 1.0), 1.5);
    return std::min(seconds, kLeastSeconds) + std::max(seconds - kLeastSeconds, 0.0) * share;
}

bool isProblem(const Finding& finding) {
    return finding.severity != Severity::Note;
}

/// Whether the run has a fault, and one of a kind that the earlier run had, if there is one.
bool showsFault(const CheckedRun& run, const CheckedRun* earlier) {
    return std::ranges::any_of(run.findings, [&](const Finding& found) {
        return isProblem(found) &&
               (earlier == nullptr || std::ranges::count(earlier->findings, found.kind, &Finding::kind) > 0);
    });
}

bool isWorthTrying(const Fix& fix) {
    return fix.plan && !fix.plan->hides && fix.tried != Tried::PyTorch;
}

bool keepsLineNumbers(const fixes::Changes& changes) {
    return std::ranges::all_of(changes, [](const FileChange& change) {
        return std::ranges::count(change.before, '\n') == std::ranges::count(change.after, '\n');
    });
}

void append(Message& sentences, const Message& more) {
    sentences += sentences.empty() || more.empty() ? more : " " + more;
}

} // namespace

struct Trials::Outcome {
    fixes::Changes changes;
    /// Empty if they are verified.
    Message objection;
    /// Sentences on what they do besides.
    Message remarks;
    /// The budget ran out before it was known.
    bool isOpen = false;
};

Message describeTrials() {
    const Message others = canFenceWrites() ? Message("Network calls and jobs that it submits are not.")
                                            : Message("Network calls are not, and on this system, which lacks "
                                                      "Landlock, neither are the writes of native code.");
    return "What it writes, renames or deletes is held back. " + others;
}

std::string estimateTrial(const Trace& trace, const Finding& finding, std::optional<double> seconds) {
    return seconds ? "about " + durationText(secondsOfTrial(trace, finding, *seconds)) : "";
}

Trials::Trials(Job job, RunOptions options, AnalysisOptions analysis, Budget budget, Listener listener)
    : job_(std::move(job)), options_(std::move(options)), analysis_(std::move(analysis)), budget_(budget),
      listener_(std::move(listener)), workshop_(std::make_unique<Workshop>(job_)) {
    analysis_.engine.progress = options_.progress;
}

Trials::~Trials() = default;

void Trials::say(const Message& sentence) const {
    if (listener_.say) {
        listener_.say(sentence);
    }
}

bool Trials::await(HeldRun& run, std::int64_t iterations, const std::function<bool()>& shouldStop) const {
    for (std::int64_t begun = 0; !run.hasEnded();) {
        if (options_.progress && options_.progress->cancelled) {
            throw Cancelled();
        }
        begun = std::max(begun, run.iterations());
        if (listener_.advance) {
            listener_.advance(begun, iterations);
        }
        if (shouldStop()) {
            return false;
        }
    }
    return true;
}

/// A launcher and the workers that load data leave recordings too, which say nothing about the training.
std::vector<CheckedRun> Trials::check(const HeldRun& run) const {
    std::vector<CheckedRun> runs;
    std::set<std::string> joined;
    for (const std::string& path : run.recordings()) {
        if (joined.contains(path)) {
            continue;
        }
        try {
            RunOptions options = options_;
            options.otherFiles = otherFilesOfJob(path, options_);
            joined.insert(options.otherFiles.begin(), options.otherFiles.end());
            const std::shared_ptr<Trace> trace = runRecording(path, options);
            trace->path = job_.command.front(); // The file is gone before the user could open it.
            runs.push_back({trace, diagnose(*trace, analysis_)});
        } catch (const InputError& error) {
            if (error.limit) {
                throw InputError(job_.command.front(), "its recording cannot be checked: " + error.reason);
            }
        }
    }
    const auto isIdle = [](const CheckedRun& each) { return each.trace->nodes.empty() && !showsFault(each, nullptr); };
    if (!std::ranges::all_of(runs, isIdle)) {
        std::erase_if(runs, isIdle);
    }
    return runs;
}

CheckedRun Trials::record() {
    say(compose("Running `{}` to record it. {}", commandText(job_), describeTrials()));
    return recordUntilFault(nullptr);
}

CheckedRun Trials::recordUntilFault(const CheckedRun* earlier) {
    HeldRun run(*workshop_, {}, std::nullopt);
    const auto hasFault = [&](const CheckedRun& each) { return showsFault(each, earlier); };
    double nextLook = kSecondsBetweenLooks;
    const auto hasShown = [&] {
        const double start = run.seconds();
        if (start < nextLook) {
            return false;
        }
        const bool found = std::ranges::any_of(check(run), hasFault);
        nextLook = run.seconds() + std::max(kSecondsBetweenLooks, 10 * (run.seconds() - start));
        return found;
    };
    if (!await(run, 0, hasShown)) {
        say("The fault has shown, so the run is stopped.");
        run.stop();
    }
    seconds_ = run.seconds();
    isSeeded_ = true;

    std::vector<CheckedRun> runs = check(run);
    const auto faulty = std::ranges::find_if(runs, [](const CheckedRun& each) { return showsFault(each, nullptr); });
    if (runs.empty() || (faulty == runs.end() && run.hasFailed())) {
        const std::string output = run.lastOutput();
        throw InputError(job_.command.front(), std::string(runs.empty() ? "it left no recording" : "it fails") +
                                                   (output.empty() ? "" : ". Its output ends with:\n" + output));
    }
    CheckedRun chosen = std::move(faulty != runs.end() ? *faulty : runs.front());
    proposeFixes(*chosen.trace, chosen.findings, analysis_);
    return chosen;
}

CheckedRun Trials::resume(CheckedRun recorded) {
    if (recorded.trace->inputKind != InputKind::Recording) {
        throw InputError(recorded.trace->path, "this is not a recording");
    }
    const fixes::SourceStatus sources = fixes::compareSources(*recorded.trace);
    if (!sources.changed.empty()) {
        throw InputError(sources.changed.front(),
                         "it has changed since it was recorded, so no patch would fit. Record it again");
    }
    const RecordedJob earlier = recordedJob(*recorded.trace);
    const bool isSameJob = sources.missing.empty() && isSameCommand(job_, earlier.job);
    if (isSameJob || !hasProblems(recorded.findings)) {
        seconds_ = earlier.seconds;
        return recorded;
    }
    say(compose("The recording was made with another command, or elsewhere. Running `{}` as it is, until the fault "
                "shows. {}",
                commandText(job_), describeTrials()));
    CheckedRun again = recordUntilFault(&recorded);
    if (showsFault(again, &recorded)) {
        return again;
    }
    say("With this command the fault does not show, so a trial would prove nothing.");
    budget_.runs = 0;
    return recorded;
}

bool Trials::hasBudget() const {
    return runsMade_ < budget_.runs && secondsSpent_ < budget_.seconds.value_or(kUsualBudgetSeconds);
}

void Trials::announce(const Trace& trace, const Finding& finding) {
    const double expected = seconds_ ? secondsOfTrial(trace, finding, *seconds_) : 0;
    budget_.seconds = budget_.seconds.value_or(std::max(kUsualBudgetSeconds, 3 * expected));
    const std::string estimate = estimateTrial(trace, finding, seconds_);
    Message text = compose("Each trial runs `{}` again with a patch, for {}, which takes {}. The budget is {} and {}.",
                           commandText(job_), counted(fixes::iterationsToTry(trace, finding), "iteration"),
                           estimate.empty() ? "about as long as the recorded run" : estimate,
                           counted(budget_.runs, "trial"), durationText(*budget_.seconds));
    if (!isSeeded_) {
        append(text, describeTrials());
    }
    if (expected > kUsualBudgetSeconds) {
        append(text, "Arguments that resume from a checkpoint would make it shorter.");
    }
    say(text);
}

void Trials::verify(CheckedRun& run) {
    try {
        for (std::size_t finding = 0; finding < run.findings.size(); ++finding) {
            verify(run, finding);
        }
    } catch (const Cancelled&) {
        say("The trials are cancelled.");
    }
}

bool Trials::verify(CheckedRun& run, std::size_t finding, std::optional<std::size_t> onlyFix) {
    const Finding target = run.findings.at(finding);
    std::vector<Fix>& fixes = run.findings[finding].fixes;
    for (std::size_t index = 0; index < fixes.size(); ++index) {
        const bool isChosen = onlyFix ? index == *onlyFix && fixes[index].plan : isWorthTrying(fixes[index]);
        if (!isChosen || !hasBudget()) {
            continue;
        }
        if (runsMade_ == 0) {
            announce(*run.trace, target);
        }
        if (!tryFix(run, target, fixes[index])) {
            continue;
        }
        if (!fixes[index].plan->hides) {
            const auto verified = fixes.begin() + static_cast<std::ptrdiff_t>(index);
            std::rotate(fixes.begin(), verified, verified + 1);
        }
        return true;
    }
    if (runsMade_ > 0 && !hasBudget() && std::ranges::any_of(fixes, isWorthTrying)) {
        say("The budget is spent.");
    }
    return false;
}

bool Trials::tryFix(const CheckedRun& run, const Finding& finding, Fix& fix) {
    std::optional<Message> objection;
    for (const fixes::Changes& way : fix.plan->ways) {
        if (!hasBudget()) {
            break;
        }
        say(compose("Trial {}: {}", runsMade_ + 1, fix.summary));
        Outcome outcome = tryChanges(run, finding, way, 0);
        say(outcome.objection.empty() ? Message("Verified.") : outcome.objection);
        if (outcome.objection.empty()) {
            fix.verified = fix.worked = true;
            fix.patch = fixes::unifiedDiff(outcome.changes);
            fix.changes = std::move(outcome.changes);
            objection = std::move(outcome.remarks);
            break;
        }
        if (!objection && !outcome.isOpen) {
            objection = std::move(outcome.objection);
        }
    }
    if (objection) {
        fix.tried = Tried::PyTorch;
        fix.worked = fix.verified;
        fix.caveat = fix.plan->caveat;
        append(fix.caveat, *objection);
    }
    return fix.verified;
}

Trials::Outcome Trials::tryChanges(const CheckedRun& run, const Finding& finding, const fixes::Changes& changes,
                                   int depth) {
    Outcome outcome{changes};
    std::vector<CheckedRun> runs;
    bool hasFailed = false;
    std::string output;
    {
        const std::int64_t iterations = fixes::iterationsToTry(*run.trace, finding);
        HeldRun trial(*workshop_, changes, iterations);
        ++runsMade_;
        const double secondsLeft = budget_.seconds.value_or(kUsualBudgetSeconds) - secondsSpent_;
        const bool hasEnded = await(trial, iterations, [&] { return trial.seconds() > secondsLeft; });
        secondsSpent_ += trial.seconds();
        if (!hasEnded) {
            return {.objection = "The time ran out before the trial had ended.", .isOpen = true};
        }
        runs = check(trial);
        hasFailed = trial.hasFailed();
        output = trial.lastOutput();
    }
    const fixes::Judgement judgement = fixes::judgeTrial(run, finding, changes, runs, hasFailed);
    outcome.objection = judgement.objection;
    if (judgement.laidBare != nullptr && depth < kMostFollowUps && hasBudget()) {
        return followUp(run, finding, std::move(outcome), judgement, depth);
    }
    if (!outcome.objection.empty()) {
        if (hasFailed && !output.empty()) {
            say("Its last line was: " + Message::quoted(output.substr(output.rfind('\n') + 1)));
        }
        return outcome;
    }
    if (!fixes::changesFirstLoss(*run.trace, *runs.front().trace)) {
        return outcome;
    }
    if (isSeeded_) {
        outcome.remarks = "It changes the loss of the first iteration.";
    } else if (fixes::dependsOnValues(finding)) {
        outcome.objection = "The trial had no fault, but it started from other numbers than the recorded run, which "
                            "proves nothing. Without `--from`, both runs get the same seed.";
        budget_.runs = runsMade_;
    }
    return outcome;
}

Trials::Outcome Trials::followUp(const CheckedRun& run, const Finding& finding, Outcome outcome,
                                 const fixes::Judgement& judgement, int depth) {
    std::vector<Finding> next = judgement.laidBareIn->findings;
    proposeFixes(*judgement.laidBareIn->trace, next, analysis_);
    const std::vector<Fix>& fixes = next[judgement.laidBare - judgement.laidBareIn->findings.data()].fixes;
    const auto fix = std::ranges::find_if(fixes, isWorthTrying);
    if (fix == fixes.end()) {
        return outcome;
    }
    say(compose("That lays bare another fault. Trial {} adds: {}", runsMade_ + 1, fix->summary));
    Outcome further = tryChanges(run, finding, fixes::combined(outcome.changes, fix->plan->ways.front()), depth + 1);
    if (!further.objection.empty()) {
        return outcome;
    }
    // The summary counts lines as the patched file does.
    Message remarks =
        compose("The patch also mends the {} that comes to light next", asCode(kindId(judgement.laidBare->kind)));
    remarks += keepsLineNumbers(outcome.changes) ? ": " + fix->summary.uncapitalized() : ".";
    append(remarks, further.remarks);
    further.remarks = std::move(remarks);
    return further;
}

} // namespace retrograde::trial
