#include "core/layout/dot_process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>

namespace retrograde::layout {
namespace {

constexpr int kCancelCheckMs = 20;
constexpr std::int32_t kFarthestPosition = 1 << 24;

} // namespace

std::string findLayoutProgram() {
    std::error_code error;
    const auto folder = std::filesystem::read_symlink("/proc/self/exe", error).parent_path();
    if (error) {
        return {};
    }
    for (const char* relative : {".", RETROGRADE_LIBEXEC_FROM_BIN, "../../bin"}) {
        const auto candidate = (folder / relative / "retrograde-layout").lexically_normal();
        if (access(candidate.c_str(), X_OK) == 0) {
            return candidate;
        }
    }
    return {};
}

DotProcess::DotProcess(std::string program) : program_(std::move(program)) {}

DotProcess::~DotProcess() {
    stop();
}

std::optional<Placement> DotProcess::place(const Piece& piece, Deadline deadline, const std::atomic<bool>* cancel) {
    if (child_ < 0 && !start()) {
        return std::nullopt;
    }
    std::vector<std::int32_t> request = encode(piece);
    request.insert(request.begin(), static_cast<std::int32_t>(request.size()));
    Placement placement(piece.vertices.size());
    const auto isSane = [](std::int32_t x) { return x > -kFarthestPosition && x < kFarthestPosition; };
    if (transfer(Direction::Send, request, deadline, cancel) &&
        transfer(Direction::Receive, placement, deadline, cancel) &&
        std::all_of(placement.begin(), placement.end(), isSane)) {
        return placement;
    }
    stop();
    return std::nullopt;
}

bool DotProcess::start() {
    // A socket and not a pipe, because only a socket can be written without the risk of SIGPIPE.
    std::array<int, 2> ends{};
    if (program_.empty() || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        return false;
    }
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    const std::array<char*, 2> arguments{program_.data(), nullptr};
    const int error = posix_spawn(&child_, program_.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error != 0) {
        close(ends[0]);
        child_ = -1;
        return false;
    }
    socket_ = ends[0];
    return true;
}

void DotProcess::stop() {
    if (child_ < 0) {
        return;
    }
    kill(child_, SIGKILL);
    close(socket_);
    while (waitpid(child_, nullptr, 0) < 0 && errno == EINTR) {
    }
    child_ = -1;
    socket_ = -1;
}

bool DotProcess::transfer(Direction direction, std::span<std::int32_t> words, Deadline deadline,
                          const std::atomic<bool>* cancel) const {
    const bool sending = direction == Direction::Send;
    for (auto bytes = std::as_writable_bytes(words); !bytes.empty();) {
        if (std::chrono::steady_clock::now() > deadline || (cancel != nullptr && *cancel)) {
            return false;
        }
        pollfd wanted{socket_, static_cast<short>(sending ? POLLOUT : POLLIN), 0};
        if (poll(&wanted, 1, kCancelCheckMs) <= 0) {
            continue;
        }
        const ssize_t moved = sending ? send(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL)
                                      : recv(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT);
        if (moved > 0) {
            bytes = bytes.subspan(moved);
        } else if (moved == 0 || (errno != EAGAIN && errno != EINTR)) {
            return false;
        }
    }
    return true;
}

} // namespace retrograde::layout
