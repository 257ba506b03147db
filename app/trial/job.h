#pragma once

#include "core/trace/trace.h"

#include <optional>
#include <string>
#include <vector>

namespace retrograde::trial {

/// How the user's program is started.
struct Job {
    enum class Start : std::uint8_t {
        Script,
        Module,   ///< As in `python -m`.
        Launcher, ///< A program such as `torchrun`, which starts the Python processes itself.
    };

    /// A path, or a name to look for on PATH. Empty for the default.
    std::string python;
    Start start = Start::Script;
    /// The script, the module or the launcher, and its arguments.
    std::vector<std::string> command;
    /// Empty for this process's.
    std::string workingFolder;

    // As for `record`.
    std::optional<std::int64_t> valueBytes;
    bool eager = false;
    std::vector<std::string> ownPackages;
};

/// What a recording says of the run that made it. Anyone may have written that, so show it and ask before it is run.
struct RecordedJob {
    /// The command may be empty, and its secrets are masked.
    Job job;
    std::optional<double> seconds;
    /// The command is that of one rank, which a launcher started.
    bool needsLauncher = false;
};

/// Of a trace that was read from a recording. What cannot be read is left empty.
RecordedJob recordedJob(const Trace& trace);

/// Whether a job starts what the recorded one did, with the same arguments.
bool isSameCommand(const Job& job, const Job& recorded);

/// For a shell: "train.py --lr 3", "-m lab.train" or "-- torchrun train.py".
std::string commandText(const Job& job);
std::string shellWord(const std::string& word);

} // namespace retrograde::trial
