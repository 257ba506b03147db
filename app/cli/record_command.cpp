#include "app/cli/child_process.h"
#include "app/cli/commands.h"
#include "app/cli/examination.h"
#include "app/cli/fix_command.h"
#include "app/cli/output.h"
#include "app/cli/progress_note.h"
#include "app/recorder/launcher.h"
#include "core/load/input_error.h"
#include "core/load/recording/recording.h"
#include "core/trace/job.h"

#include <QFile>

#include <algorithm>
#include <filesystem>

namespace retrograde::cli {
namespace {

QString decoded(const std::string& text) {
    return QFile::decodeName(text.c_str());
}

std::string encoded(const QString& text) {
    return QFile::encodeName(text).toStdString();
}

recorder::Request requestFrom(const Invocation& invocation) {
    QStringList ownPackages;
    for (const std::string& package : invocation.all("--own")) {
        ownPackages.append(decoded(package));
    }
    return {.python = decoded(invocation.text("--python")),
            .script = decoded(invocation.text("SCRIPT")),
            .output = decoded(invocation.text("--output", "run.rgz")),
            .valueBytes = invocation.bytes("--values"),
            .eager = invocation.has("--eager"),
            .isModule = invocation.has("--module"),
            .ownPackages = ownPackages,
            .iterations = decoded(invocation.text("--iterations"))};
}

/// The script has ended, so a long silence would look like a hang.
Examination examineWithNote(const std::string& recording, const Invocation& invocation) {
    const ProgressNote note("retrograde: checking " + recording);
    return examine(recording, invocation, note.progress(), otherFilesOfJob(recording));
}

/// Under torchrun every rank has a `record` of its own. The last to finish speaks for the job; and one that has failed
/// speaks at once, as the launcher is about to end the others.
bool isOurTurn(const Job& job, const std::string& path) {
    const auto own = std::ranges::find(job.processes, path, [](const auto& each) { return each->path; });
    if (own == job.processes.end() || !qEnvironmentVariableIsSet("RANK") || (*own)->ending == Process::Ending::Failed) {
        return true;
    }
    return job.missingRanks().empty() && std::ranges::none_of(job.processes, [&](const auto& other) {
               return other->ending == Process::Ending::Unknown || other->written > (*own)->written;
           });
}

/// Whatever goes wrong here, the exit status stays the script's.
void printVerdict(const std::string& shown, const Invocation& invocation) {
    try {
        const auto [trace, findings] = examineWithNote(shown, invocation);
        if (trace->job && !isOurTurn(*trace->job, shown)) {
            write(stderr, "retrograde: wrote " + shown +
                              ". For the job's verdict, give the files of all ranks to: retrograde check\n");
            return;
        }
        write(stderr, "\n" + renderFindings(*trace, findings, styleFor(stderr)));
        write(stderr, howToVerify(*trace, findings, invocation.text("--python")));
    } catch (const std::exception& error) {
        write(stderr, std::string(error.what()) + "\nThe recording is " + shown + ".\n");
        return;
    }
    write(stderr, "The recording is " + shown + ". To step through it, run: retrograde " + shown + "\n");
}

ChildExit recordAndDiagnose(const Invocation& invocation) {
    analysisOptionsFrom(invocation); // A bad option should not come to light only after a long run.
    const recorder::Launch launch(requestFrom(invocation));
    std::vector<std::string> command{encoded(launch.program())};
    for (const QString& argument : launch.arguments()) {
        command.push_back(encoded(argument));
    }
    // The script's own arguments go as the bytes that they came as.
    const std::vector<std::string> arguments = invocation.all("ARG");
    command.insert(command.end(), arguments.begin(), arguments.end());

    const ChildExit exit = runChild(command);
    const std::string shown = std::filesystem::proximate(encoded(launch.output())).string();
    if (!launch.wroteRecording()) {
        // With status 2 the recorder has said why.
        if (exit.signal != 0 || exit.status != kExitUnusable) {
            const std::string older = QFile::exists(launch.output()) ? "; " + shown + " is from an earlier run" : "";
            write(stderr, "retrograde: " + command[0] + " ended without writing a recording" + older + "\n");
        }
    } else if (exit.signal != 0 && qEnvironmentVariableIsSet("RANK")) {
        // A launcher that stops its job must not be kept waiting.
        write(stderr, "retrograde: wrote " + shown + "\n");
    } else if (!invocation.has("--no-check")) {
        printVerdict(shown, invocation);
    }
    return exit;
}

int record(const Invocation& invocation) {
    return endLike(recordAndDiagnose(invocation));
}

} // namespace

Command recordCommand() {
    return {
        .name = "record",
        .summary = "Run a script under your own PyTorch, record it and print the verdict",
        .details = "The script runs unchanged, and its exit status is this command's. The verdict goes to standard "
                   "error. Each rank, and each child process that trains, writes a file of its own beside it. A "
                   "recording contains source code and "
                   "tensor values.",
        .positionals = {{"SCRIPT", "The Python script to run"}, {"ARG", "The script's own arguments", false, true}},
        .options = {{"--python", "EXE", "The interpreter, with PyTorch 2.6 or later (default: python on PATH)"},
                    {"--output", "FILE", "The recording to write (default: run.rgz)", "-o"},
                    {"--values", "SIZE", "The budget for tensor values; 0 keeps shapes alone (default: 512MB)"},
                    {"--iterations", "A:B", "The iterations whose ops are recorded, as a Python slice, or none"},
                    {"--eager", "", "Run torch.compile regions uncompiled, to look inside them"},
                    {"--module", "", "SCRIPT names a module, as in python -m", "-m"},
                    {.name = "--own",
                     .value = "PACKAGE",
                     .help = "Count an installed package as your own code; may be repeated",
                     .repeatable = true},
                    {"--no-check", "", "Only write the recording"},
                    gradcheckOption(),
                    ignoreOption()},
        .run = record,
    };
}

} // namespace retrograde::cli
