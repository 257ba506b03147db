#pragma once

#include "core/load/run_options.h"
#include "core/trace/trace.h"

namespace retrograde {

/// The newest version of the .rgz format that this program reads. See docs/recording-format.md.
constexpr int kRecordingVersion = 2;

/// A recording as a program, and what its manifest says about it.
struct Recording {
    std::shared_ptr<Program> program;
    std::vector<std::pair<std::string, std::string>> versions;
    std::vector<std::string> remarks;
    /// The tensors that the user's variables still named at the end.
    std::vector<std::pair<std::string, Register>> variables;
    bool hasValues = true;
    /// What the recorder could not see.
    std::vector<Gap> gaps;
    /// Null in a file from before there were ledgers.
    std::shared_ptr<const Ledger> ledger;
    /// Only a process of a job may have no op.
    bool isEmpty = false;
};

/// Throws InputError for a file that is truncated, corrupt, too new or without any op, or Cancelled.
Recording readRecording(const std::string& path, const RunOptions& options = {}, Sources ofOtherRanks = {});

/// Replays a recording against what PyTorch was seen to do.
std::shared_ptr<Trace> replayRecording(const std::string& path, Recording recording, const RunOptions& options);

/// Both, for a recording and the other files of its job. In job.cpp.
std::shared_ptr<Trace> runRecording(const std::string& path, const RunOptions& options);

/// The recordings beside one that are of its job, going by their names and their manifests. In job.cpp.
std::vector<std::string> otherFilesOfJob(const std::string& path, const RunOptions& options = {});

/// Throws the InputError that says so.
[[noreturn]] void reportCorrupt(const std::string& path, const std::string& where, const std::exception& fault);

} // namespace retrograde
