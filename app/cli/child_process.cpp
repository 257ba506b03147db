#include "app/cli/child_process.h"

#include "core/load/input_error.h"

#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <system_error>

namespace retrograde::cli {
namespace {

/// Holds back some signals while it lives, so that they can be waited for.
class HeldSignals {
public:
    HeldSignals() {
        sigemptyset(&held_);
        for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGCHLD}) {
            sigaddset(&held_, number);
        }
        sigprocmask(SIG_BLOCK, &held_, &before_);
        // Where SIGCHLD is ignored, a child's exit status is thrown away.
        std::signal(SIGCHLD, SIG_DFL);
    }
    ~HeldSignals() { sigprocmask(SIG_SETMASK, &before_, nullptr); }
    HeldSignals(const HeldSignals&) = delete;
    HeldSignals& operator=(const HeldSignals&) = delete;

    const sigset_t& before() const { return before_; }
    siginfo_t next() const {
        siginfo_t info{};
        const timespec patience{.tv_sec = 1}; // Another thread may take the SIGCHLD.
        sigtimedwait(&held_, &info, &patience);
        return info;
    }

private:
    sigset_t held_{};
    sigset_t before_{};
};

pid_t spawn(std::vector<std::string> command, const sigset_t& mask) {
    std::vector<char*> arguments;
    arguments.reserve(command.size() + 1);
    for (std::string& argument : command) {
        arguments.push_back(argument.data());
    }
    arguments.push_back(nullptr);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &mask);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    pid_t child = 0;
    const int error = posix_spawn(&child, arguments[0], nullptr, &attributes, arguments.data(), environ);
    posix_spawnattr_destroy(&attributes);
    if (error != 0) {
        throw InputError(command[0], "cannot be run: " + std::generic_category().message(error));
    }
    return child;
}

} // namespace

ChildExit runChild(const std::vector<std::string>& command) {
    const HeldSignals signals;
    const pid_t child = spawn(command, signals.before());
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        const siginfo_t signal = signals.next();
        // The terminal sends Ctrl-C to the child by itself, but a hang-up only to the leader of its session.
        if (signal.si_signo == SIGHUP ||
            ((signal.si_signo == SIGINT || signal.si_signo == SIGTERM) && signal.si_code != SI_KERNEL)) {
            kill(child, signal.si_signo);
        }
    }
    return WIFSIGNALED(status) ? ChildExit{0, WTERMSIG(status)} : ChildExit{WEXITSTATUS(status), 0};
}

int endLike(const ChildExit& exit) {
    if (exit.signal == 0) {
        return exit.status;
    }
    std::fflush(nullptr);
    const rlimit noCore{};
    setrlimit(RLIMIT_CORE, &noCore); // A core of this process would only hide the child's.
    std::signal(exit.signal, SIG_DFL);
    std::raise(exit.signal);
    return 128 + exit.signal;
}

} // namespace retrograde::cli
