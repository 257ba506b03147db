#pragma once

#include <string>
#include <vector>

namespace retrograde::cli {

struct ChildExit {
    int status = 0;
    /// The signal that killed it, or 0.
    int signal = 0;
};

/// Runs a program on this one's terminal and waits for it. Meanwhile SIGINT and SIGTERM are the child's to
/// handle. Throws InputError if it cannot start.
ChildExit runChild(const std::vector<std::string>& command);

/// Dies of the signal that the child died of, so that a shell sees the same; else returns its status.
int endLike(const ChildExit& exit);

} // namespace retrograde::cli
