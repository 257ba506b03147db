#pragma once

#include "app/trial/job.h"
#include "core/analysis/fixes/changes.h"

#include <QProcess>
#include <QTemporaryDir>

#include <chrono>

namespace retrograde::trial {

/// Whether the kernel can refuse the writes of native code and of other programs. Those of Python are always held back.
bool canFenceWrites();

/// A temporary folder with the recorder in it, which the runs of one job share.
class Workshop {
public:
    /// Throws InputError, also if there is no such interpreter.
    explicit Workshop(Job job);

private:
    friend class HeldRun;

    Job job_;
    QString python_;
    QTemporaryDir folder_;
    std::uint32_t seed_;
};

/// One recorded run of the job, whose writes go to a folder of its own. See app/recorder/retrograde/trial.
class HeldRun {
public:
    /// Starts it, with `changes` in place. It ends by itself soon after `iterations`. Throws InputError.
    HeldRun(const Workshop& workshop, const fixes::Changes& changes, std::optional<std::int64_t> iterations);
    /// Ends all of its processes, and deletes what they wrote.
    ~HeldRun();
    HeldRun(const HeldRun&) = delete;
    HeldRun& operator=(const HeldRun&) = delete;

    /// Waits for a moment at most.
    bool hasEnded();
    /// Asks it to end, so that it can finish its recordings, and waits for that.
    void stop();

    bool hasFailed() const;
    double seconds() const;
    /// How many it has begun.
    std::int64_t iterations() const;
    /// One for each process, in the order in which they started. They can be read while it runs.
    std::vector<std::string> recordings() const;
    /// The last lines that it printed.
    std::string lastOutput() const;

private:
    void writeSettings(const Workshop& workshop, const fixes::Changes& changes, std::optional<std::int64_t> iterations);
    void signalAll(int number) const;

    QTemporaryDir folder_;
    QProcess process_;
    qint64 group_ = 0;
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

} // namespace retrograde::trial
