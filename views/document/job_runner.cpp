#include "views/document/job_runner.h"

#include <QCoreApplication>
#include <QThread>

namespace retrograde {
namespace {

/// The interpreter recurses as deeply as the model does. Pages that are never touched cost nothing.
constexpr unsigned kStackBytes = 512U << 20U;
/// One cancelled job may still be winding down while its successor runs; further requests wait their turn.
constexpr int kMaxThreads = 2;

/// Belongs to the application, so that the process never exits under a running job.
class Worker : public QThread {
public:
    explicit Worker(std::packaged_task<void()> body) : QThread(QCoreApplication::instance()), body_(std::move(body)) {
        setStackSize(kStackBytes);
        connect(this, &QThread::finished, this, &QObject::deleteLater);
    }
    ~Worker() override {
        wait();
        outcome_.wait_for(std::chrono::seconds(0));
    }

    /// It carries the exception. Waiting on it also orders the two threads in a way that ThreadSanitizer can see,
    /// which Qt's own locks do not.
    const std::shared_future<void>& outcome() const { return outcome_; }

private:
    void run() override { body_(); }

    std::packaged_task<void()> body_;
    std::shared_future<void> outcome_ = body_.get_future();
};

} // namespace

JobRunner::JobRunner(QObject* parent) : QObject(parent) {}

JobRunner::~JobRunner() {
    if (progress_) {
        progress_->cancelled = true;
    }
}

void JobRunner::cancel() {
    ++generation_;
    waiting_.reset();
    if (const ProgressPtr progress = std::exchange(progress_, nullptr)) {
        progress->cancelled = true;
        Q_EMIT busyChanged(false);
    }
}

void JobRunner::submit(Job job) {
    ++generation_;
    const ProgressPtr previous = std::exchange(progress_, std::make_shared<Progress>());
    if (previous) {
        previous->cancelled = true;
    }
    waiting_ = std::move(job);
    launchWaiting();
    if (!previous) {
        Q_EMIT busyChanged(true);
    }
}

void JobRunner::launchWaiting() {
    if (!waiting_ || threadCount_ == kMaxThreads) {
        return;
    }
    Job job = *std::exchange(waiting_, std::nullopt);
    std::packaged_task<void()> task([work = std::exchange(job.work, nullptr), progress = progress_]() mutable {
        std::exchange(work, nullptr)(progress);
    });
    auto* worker = new Worker(std::move(task));
    const std::shared_future<void> outcome = worker->outcome();
    connect(worker, &QThread::finished, this, [this, job = std::move(job), outcome, generation = generation_] {
        --threadCount_;
        outcome.wait();
        if (generation == generation_) {
            deliver(job, outcome);
        } else {
            launchWaiting();
        }
    });
    ++threadCount_;
    worker->start();
}

void JobRunner::deliver(const Job& job, const std::shared_future<void>& outcome) {
    progress_.reset();
    Q_EMIT busyChanged(false);
    try {
        outcome.get();
    } catch (const Cancelled&) {
        return;
    } catch (const std::exception& exception) {
        if (job.onError) {
            job.onError(exception);
        } else {
            qWarning("A background job failed: %s", exception.what());
        }
        return;
    }
    job.done();
}

} // namespace retrograde
