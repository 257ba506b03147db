#include "core/kernels/kernels.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <sched.h>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace {

constexpr int kMaxThreads = 256;

int startingThreadCount() {
    for (const char* name : {"RETROGRADE_THREADS", "OMP_NUM_THREADS"}) {
        const char* text = std::getenv(name);
        if (const long count = text ? std::strtol(text, nullptr, 10) : 0; count > 0) {
            return static_cast<int>(std::min<long>(count, kMaxThreads));
        }
    }
    cpu_set_t cpus;
    return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? std::clamp(CPU_COUNT(&cpus), 1, kMaxThreads) : 1;
}

std::atomic<int> threadCount{startingThreadCount()};

/// The caller takes ranges like any worker, so a job never waits for a thread that has not woken up yet.
class Pool {
public:
    ~Pool() {
        {
            const std::lock_guard lock(mutex_);
            stopping_ = true;
        }
        wake_.notify_all();
        for (std::thread& worker : workers_) {
            worker.join();
        }
    }

    /// Returns false, having done nothing, if the pool already has a job.
    bool tryRun(int64_t count, int64_t ranges, RgRangeTask task, void* context) {
        if (busy_.exchange(true, std::memory_order_acquire)) {
            return false;
        }
        std::unique_lock lock(mutex_);
        hire(ranges - 1);
        job_ = {task, context, count, ranges, 0, ranges};
        wake_.notify_all();
        work(lock);
        done_.wait(lock, [this] { return job_.unfinished == 0; });
        const std::exception_ptr error = std::exchange(error_, nullptr);
        lock.unlock();
        busy_.store(false, std::memory_order_release);
        if (error) {
            std::rethrow_exception(error);
        }
        return true;
    }

private:
    struct Job {
        RgRangeTask task = nullptr;
        void* context = nullptr;
        int64_t count = 0;
        int64_t ranges = 0;
        int64_t next = 0;
        int64_t unfinished = 0;
    };

    void hire(int64_t count) {
        try {
            while (std::ssize(workers_) < count) {
                workers_.emplace_back([this] { serve(); });
            }
        } catch (const std::system_error&) {
            // The system allows no more threads: make do with those we have.
            threadCount = static_cast<int>(workers_.size()) + 1;
        }
    }

    void serve() {
        std::unique_lock lock(mutex_);
        while (!stopping_) {
            work(lock);
            wake_.wait(lock, [this] { return stopping_ || job_.next < job_.ranges; });
        }
    }

    void work(std::unique_lock<std::mutex>& lock) {
        while (job_.next < job_.ranges) {
            const Job job = job_;
            ++job_.next;
            lock.unlock();
            std::exception_ptr error;
            try {
                job.task(job.context, job.count * job.next / job.ranges, job.count * (job.next + 1) / job.ranges);
            } catch (...) {
                error = std::current_exception();
            }
            lock.lock();
            if (error) {
                error_ = error;
            }
            if (--job_.unfinished == 0) {
                done_.notify_one();
            }
        }
    }

    std::atomic<bool> busy_{false};
    std::mutex mutex_;
    std::condition_variable wake_;
    std::condition_variable done_;
    std::vector<std::thread> workers_;
    Job job_;
    std::exception_ptr error_;
    bool stopping_ = false;
};

} // namespace

const char* rg_instruction_set(void) {
    return RETROGRADE_INSTRUCTION_SET;
}

void rg_set_thread_count(int count) {
    threadCount = count > 0 ? std::min(count, kMaxThreads) : startingThreadCount();
}

void rg_parallel_for(int64_t count, int64_t grain, RgRangeTask task, void* context) {
    static Pool pool;
    const int64_t ranges = std::min<int64_t>(threadCount, count / std::max<int64_t>(grain, 1));
    if (ranges < 2 || !pool.tryRun(count, ranges, task, context)) {
        task(context, 0, count);
    }
}
