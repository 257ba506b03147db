#include "app/cli/fix_command.h"

#include "app/cli/commands.h"
#include "app/cli/examination.h"
#include "app/cli/output.h"
#include "app/cli/run_options.h"
#include "app/trial/trials.h"
#include "core/analysis/diagnosis/json.h"
#include "core/analysis/findings/wording.h"
#include "core/analysis/fixes/plan.h"
#include "core/load/input_error.h"
#include "core/load/recording/recording.h"
#include "core/trace/job.h"

#include <fmt/format.h>

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

namespace retrograde::cli {
namespace {

/// While it lives, Ctrl-C and the like cancel the work, so that the run is ended and its folder deleted.
class CancelOnSignal {
public:
    explicit CancelOnSignal(Progress& progress) {
        target = &progress;
        for (const int number : kSignals) {
            std::signal(number, [](int) { target.load()->cancelled = true; });
        }
    }
    ~CancelOnSignal() {
        for (const int number : kSignals) {
            std::signal(number, SIG_DFL);
        }
    }
    CancelOnSignal(const CancelOnSignal&) = delete;
    CancelOnSignal& operator=(const CancelOnSignal&) = delete;

private:
    static constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP};
    static inline std::atomic<Progress*> target = nullptr;
};

bool showsProgress() {
    return terminalWidth(stderr) > 0;
}

void wipeProgress() {
    write(stderr, showsProgress() ? "\r\x1b[K" : "");
}

void say(const Message& sentence) {
    wipeProgress();
    write(stderr, "retrograde: " + printable(sentence.text()) + "\n");
}

void showIterations(std::int64_t begun, std::int64_t wanted) {
    if (!showsProgress()) {
        return;
    }
    std::string text = begun == 0 ? "starting" : fmt::format("iteration {}", begun);
    if (begun > 0 && begun <= wanted) {
        text += fmt::format(" of {}", wanted);
    }
    write(stderr, "\r\x1b[K  " + text + " (Ctrl-C cancels)");
}

bool isLauncher(const std::string& first) {
    std::error_code failure;
    const bool isPlainFile = std::filesystem::is_regular_file(first, failure) && access(first.c_str(), X_OK) != 0;
    return !first.ends_with(".py") && !isPlainFile;
}

trial::Job jobFrom(const Invocation& invocation) {
    trial::Job job{.python = invocation.text("--python"),
                   .command = invocation.all("ARG"),
                   .valueBytes = invocation.bytes("--values"),
                   .eager = invocation.has("--eager"),
                   .ownPackages = invocation.all("--own")};
    job.command.insert(job.command.begin(), invocation.text("SCRIPT"));
    if (invocation.has("--module")) {
        job.start = trial::Job::Start::Module;
    } else if (isLauncher(job.command.front())) {
        job.start = trial::Job::Start::Launcher;
    }
    return job;
}

trial::Budget budgetFrom(const Invocation& invocation) {
    trial::Budget budget;
    budget.runs = invocation.integer("--trials").value_or(budget.runs);
    if (const std::optional<std::int64_t> seconds = invocation.integer("--time", 1)) {
        budget.seconds = static_cast<double>(*seconds);
    }
    return budget;
}

const Fix* firstVerified(const std::vector<Finding>& findings) {
    for (const Finding& finding : findings) {
        if (const auto fix = std::ranges::find(finding.fixes, true, &Fix::verified); fix != finding.fixes.end()) {
            return &*fix;
        }
    }
    return nullptr;
}

/// Only one: two patches that were each verified have not been run together.
void apply(const std::vector<Finding>& findings) {
    const Fix* fix = firstVerified(findings);
    if (fix == nullptr) {
        say("No patch is verified, so no file is changed.");
        return;
    }
    fixes::applyChanges(fix->changes);
    std::vector<Message> names;
    for (const FileChange& change : fix->changes) {
        names.push_back(Message::path(change.name));
    }
    const auto isProblem = [](const Finding& finding) { return finding.severity != Severity::Note; };
    const bool hasMore = std::ranges::count_if(findings, isProblem) > 1;
    say(compose("Patched {}.{}", listText(names), hasMore ? " Run this command again for the other findings." : ""));
}

void tellHowToApply(const trial::CheckedRun& run) {
    std::error_code failure;
    const std::string folder = fixes::patchFolder(*run.trace);
    const bool isHere = folder == std::filesystem::current_path(failure).string();
    say(compose("No file is changed. `--apply` writes the verified patch{}.",
                isHere ? Message() : ", whose paths start from " + Message::path(folder)));
}

int fix(const Invocation& invocation) {
    RunOptions options = runOptionsFrom(invocation);
    options.progress = std::make_shared<Progress>();
    const CancelOnSignal cancelling(*options.progress);
    trial::Trials trials(jobFrom(invocation), options, analysisOptionsFrom(invocation), budgetFrom(invocation),
                         {say, showIterations});
    trial::CheckedRun run;
    try {
        if (invocation.has("--from")) {
            Examination recorded = examine(invocation.text("--from"), invocation, options.progress,
                                           otherFilesOfJob(invocation.text("--from")));
            run = trials.resume({std::move(recorded.trace), std::move(recorded.findings)});
        } else {
            run = trials.record();
        }
    } catch (const Cancelled&) {
        say("Cancelled.");
        return kExitUnusable;
    }
    trials.verify(run);
    wipeProgress();
    write(stdout, invocation.has("--json") ? findingsJsonText(*run.trace, run.findings)
                                           : renderFindings(*run.trace, run.findings, styleFor(stdout)));
    std::fflush(stdout);
    if (invocation.has("--apply") && !options.progress->cancelled) {
        apply(run.findings);
    } else if (firstVerified(run.findings) != nullptr) {
        tellHowToApply(run);
    }
    return hasProblems(run.findings) ? kExitFound : kExitOk;
}

} // namespace

std::string howToVerify(const Trace& trace, const std::vector<Finding>& findings, const std::string& python) {
    const auto canTry = [](const Fix& each) { return each.plan && !each.plan->hides; };
    if (std::ranges::none_of(findings, [&](const Finding& each) { return std::ranges::any_of(each.fixes, canTry); })) {
        return {};
    }
    const trial::RecordedJob recorded = trial::recordedJob(trace);
    std::string command = trial::commandText(recorded.job);
    if (recorded.needsLauncher && trace.job) {
        command = fmt::format("-- torchrun --nproc-per-node {} {}", trace.job->worldSize, command);
    }
    return fmt::format("To verify a patch under your PyTorch, run: retrograde fix {}--from {} {}\n",
                       python.empty() ? "" : "--python " + trial::shellWord(python) + " ", trial::shellWord(trace.path),
                       command.empty() ? "SCRIPT" : command);
}

Command fixCommand() {
    return {
        .name = "fix",
        .summary = "Find a script's fault, and verify a patch for it under your own PyTorch",
        .details = "Runs the script once as it is, and again with each patch until one is verified. What those runs "
                   "write, rename or delete is held back; network calls are not. Prints what check prints, and exits "
                   "as check does. In SCRIPT's place a launcher may follow --, as in: retrograde fix -- torchrun "
                   "train.py",
        .positionals = {{"SCRIPT", "The Python script to run"}, {"ARG", "The script's own arguments", false, true}},
        .options = {{"--json", "", "Print the findings as JSON"},
                    {"--apply", "", "Write the first verified patch into your files"},
                    {"--from", "FILE", "A recording of the fault, which saves the first run"},
                    {"--python", "EXE", "The interpreter, with PyTorch 2.6 or later (default: python on PATH)"},
                    {"--module", "", "SCRIPT names a module, as in python -m", "-m"},
                    {"--trials", "N", "The most patched runs to make (default: 6)"},
                    {"--time", "SECONDS", "The time for all of them (default: that of three, and 600 at least)"},
                    {"--values", "SIZE", "The budget for tensor values in each run (default: 512MB)"},
                    {"--eager", "", "Run torch.compile regions uncompiled, to look inside them"},
                    {.name = "--own",
                     .value = "PACKAGE",
                     .help = "Count an installed package as your own code; it is still never patched",
                     .repeatable = true},
                    gradcheckOption(),
                    ignoreOption()},
        .run = fix,
    };
}

} // namespace retrograde::cli
