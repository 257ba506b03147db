#pragma once

#include "core/layout/piece.h"

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <string>

namespace retrograde::layout {

/// The path of retrograde-layout: beside this program, in its libexec folder, or in the build tree's bin folder.
/// Empty if there is none.
std::string findLayoutProgram();

/// A retrograde-layout child, started on the first request and killed when it misbehaves or this object dies.
class DotProcess {
public:
    using Deadline = std::chrono::steady_clock::time_point;

    explicit DotProcess(std::string program);
    ~DotProcess();
    DotProcess(const DotProcess&) = delete;
    DotProcess& operator=(const DotProcess&) = delete;

    /// Nothing if the child cannot start, dies, answers nonsense or misses the deadline, or if `cancel` is set.
    std::optional<Placement> place(const Piece& piece, Deadline deadline, const std::atomic<bool>* cancel);

private:
    enum class Direction { Send, Receive };

    bool start();
    void stop();
    bool transfer(Direction direction, std::span<std::int32_t> words, Deadline deadline,
                  const std::atomic<bool>* cancel) const;

    std::string program_;
    pid_t child_ = -1;
    int socket_ = -1;
};

} // namespace retrograde::layout
