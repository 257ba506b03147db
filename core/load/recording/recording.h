#pragma once

#include "core/load/run_options.h"
#include "core/trace/trace.h"

namespace retrograde {

/// The newest version of the .rgz format that this program reads. See docs/recording-format.md.
constexpr int kRecordingVersion = 2;

/// A recording as a program, and what its manifest says about it.
struct Recording {
    std::shared_ptr<const Program> program;
    std::vector<std::pair<std::string, std::string>> versions;
    std::vector<std::string> remarks;
    /// The tensors that the user's variables still named at the end.
    std::vector<std::pair<std::string, Register>> variables;
    bool hasValues = true;
    /// What the recorder could not see.
    std::vector<Gap> gaps;
    /// Null in a file from before there were ledgers.
    std::shared_ptr<const Ledger> ledger;
};

/// Throws InputError for a file that is truncated, corrupt, too new or without any op, or Cancelled.
Recording readRecording(const std::string& path, const RunOptions& options = {});

/// Reads a recording, and replays it against what PyTorch was seen to do.
std::shared_ptr<Trace> runRecording(const std::string& path, const RunOptions& options);

} // namespace retrograde
