#pragma once

#include "core/autograd/options.h"

#include <QObject>

#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <optional>

namespace retrograde {

/// Runs work off the GUI thread and delivers only the result of the latest request. Starting a job
/// cancels the one before it, and nothing here ever waits: a runner may be destroyed in mid-job, so
/// the work must own whatever it reads.
class JobRunner : public QObject {
    Q_OBJECT

public:
    using ProgressPtr = std::shared_ptr<Progress>;
    using OnError = std::function<void(const std::exception&)>;

    explicit JobRunner(QObject* parent = nullptr);
    ~JobRunner() override;

    /// Calls `work(progress)` on a thread with a large stack, then `done(result)` on this one. If the
    /// work throws anything but Cancelled, `onError` is called instead.
    template <class Work, class Done>
    void start(Work work, Done done, OnError onError = {}) {
        auto result = std::make_shared<std::optional<std::invoke_result_t<Work&, const ProgressPtr&>>>();
        submit(
            {[result, work = std::move(work)](const ProgressPtr& progress) mutable { result->emplace(work(progress)); },
             [result, done = std::move(done)]() mutable { done(std::move(**result)); }, std::move(onError)});
    }

    void cancel();
    bool isBusy() const { return progress_ != nullptr; }
    /// Of the latest job; null when idle.
    const ProgressPtr& progress() const { return progress_; }

Q_SIGNALS:
    void busyChanged(bool busy);

private:
    struct Job {
        std::function<void(const ProgressPtr&)> work;
        std::function<void()> done;
        OnError onError;
    };

    void submit(Job job);
    void launchWaiting();
    void deliver(const Job& job, const std::shared_future<void>& outcome);

    std::optional<Job> waiting_;
    ProgressPtr progress_;
    std::uint64_t generation_ = 0;
    int threadCount_ = 0;
};

} // namespace retrograde
