#pragma once

// The `job` of a manifest.

#include "core/load/recording/manifest.h"
#include "core/trace/job.h"

namespace retrograde::recording {

/// By which the files of one job know each other.
struct JobIdentity {
    std::string id;
    std::string host;
    int worldSize = 1;
    bool isFake = false;
    double started = 0;
    /// The names of the files that its child processes write, if they train.
    std::vector<std::string> children;
};

/// Reads the files of a job one after another. Its methods throw Corrupt.
class ProcessReader {
public:
    static JobIdentity identityOf(const Json& root);
    Process read(const Json& root, const Manifest& manifest);
    Table<GroupId, ProcessGroup> takeGroups() { return std::move(groups_); }

private:
    GroupId intern(const Json& group, int worldSize);

    Table<GroupId, ProcessGroup> groups_;
    std::map<std::pair<std::string, std::vector<std::int64_t>>, GroupId> known_;
};

} // namespace retrograde::recording
