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
    explicit Worker(std::function<void()> body) : QThread(QCoreApplication::instance()), body_(std::move(body)) {
        setStackSize(kStackBytes);
        connect(this, &QThread::finished, this, &QObject::deleteLater);
    }
    ~Worker() override { wait(); }

private:
    void run() override { std::exchange(body_, nullptr)(); }

    std::function<void()> body_;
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
    auto error = std::make_shared<std::exception_ptr>();
    auto* worker = new Worker([work = std::exchange(job.work, nullptr), progress = progress_, error] {
        try {
            work(progress);
        } catch (...) {
            *error = std::current_exception();
        }
    });
    connect(worker, &QThread::finished, this, [this, job = std::move(job), error, generation = generation_] {
        --threadCount_;
        if (generation == generation_) {
            deliver(job, *error);
        } else {
            launchWaiting();
        }
    });
    ++threadCount_;
    worker->start();
}

void JobRunner::deliver(const Job& job, const std::exception_ptr& error) {
    progress_.reset();
    Q_EMIT busyChanged(false);
    if (!error) {
        job.done();
        return;
    }
    try {
        std::rethrow_exception(error);
    } catch (const Cancelled&) {
        return;
    } catch (const std::exception& exception) {
        if (job.onError) {
            job.onError(exception);
        } else {
            qWarning("A background job failed: %s", exception.what());
        }
    }
}

} // namespace retrograde
