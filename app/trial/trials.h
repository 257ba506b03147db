#pragma once

#include "app/trial/job.h"
#include "core/analysis/diagnosis/diagnose.h"
#include "core/analysis/fixes/verification.h"
#include "core/load/run_options.h"

#include <functional>

namespace retrograde::trial {

class HeldRun;
class Workshop;

using fixes::CheckedRun;

/// For all the trials together.
struct Budget {
    std::int64_t runs = 6;
    /// By default three times what the first trial is expected to take, and ten minutes at least.
    std::optional<double> seconds;
};

/// Both are called on the thread that does the work, and may be empty.
struct Listener {
    /// Whole sentences, on what is about to be done and what came of it.
    std::function<void(const Message&)> say;
    /// Several times a second: the iterations that the run has begun, and those that it is to make, or 0.
    std::function<void(std::int64_t, std::int64_t)> advance;
};

/// What a trial does to the user's machine and what it cannot hold back, to be said before the first one.
Message describeTrials();

/// "about 40 s" for one trial of a finding. Empty if the run's `seconds` are not known.
std::string estimateTrial(const Trace& trace, const Finding& finding, std::optional<double> seconds);

/// Tries patches under the user's own Python. Its methods block, and one thread must make all the calls.
/// `options.progress->cancelled` ends a run from any thread.
class Trials {
public:
    /// Throws InputError if there is no such interpreter.
    Trials(Job job, RunOptions options, AnalysisOptions analysis, Budget budget, Listener listener);
    ~Trials();

    /// Runs the program as it is, until it ends or a fault has shown. Throws InputError and Cancelled.
    CheckedRun record();

    /// The run to try patches against, given an earlier recording with its fixes. That is the recording itself, unless
    /// the job has other arguments: then the fault must show with those too, or its absence would prove nothing.
    /// Throws InputError if a source has changed since, and Cancelled.
    CheckedRun resume(CheckedRun recorded);

    /// Tries the fixes of each error and warning in turn, until one is verified, which then comes first.
    /// If it is cancelled or out of budget, the rest stay as they were.
    void verify(CheckedRun& run);
    /// The same for one finding, or for one of its fixes. Returns whether a fix was verified.
    bool verify(CheckedRun& run, std::size_t finding, std::optional<std::size_t> onlyFix = std::nullopt);

private:
    struct Outcome;

    CheckedRun recordUntilFault(const CheckedRun* earlier);
    std::vector<CheckedRun> check(const HeldRun& run) const;
    /// Returns false if `shouldStop` has ended the wait. Throws Cancelled.
    bool await(HeldRun& run, std::int64_t iterations, const std::function<bool()>& shouldStop) const;
    bool tryFix(const CheckedRun& run, const Finding& finding, Fix& fix);
    Outcome tryChanges(const CheckedRun& run, const Finding& finding, const fixes::Changes& changes, int depth);
    Outcome followUp(const CheckedRun& run, const Finding& finding, Outcome outcome, const fixes::Judgement& judgement,
                     int depth);
    void announce(const Trace& trace, const Finding& finding);
    bool hasBudget() const;
    void say(const Message& sentence) const;

    Job job_;
    RunOptions options_;
    AnalysisOptions analysis_;
    Budget budget_;
    Listener listener_;
    std::unique_ptr<Workshop> workshop_;
    /// How long the run with the fault took.
    std::optional<double> seconds_;
    /// Whether that run started from the random numbers that the trials start from.
    bool isSeeded_ = false;
    std::int64_t runsMade_ = 0;
    double secondsSpent_ = 0;
};

} // namespace retrograde::trial
