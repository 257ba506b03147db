#pragma once

#include "core/kernels/kernels.h"

namespace retrograde {

/// About the number of cheap element operations that pays for waking a thread.
constexpr int64_t kParallelGrain = 1 << 16;

/// The grain for items that each cost `work` element operations.
static constexpr int64_t grainFor(int64_t work) {
    return work >= kParallelGrain ? 1 : kParallelGrain / (work > 0 ? work : 1);
}

/// rg_parallel_for over a callable that takes (begin, end).
template <class Task>
static void parallelFor(int64_t count, int64_t grain, Task task) {
    if (count < 2 * grain) {
        task(int64_t{0}, count);
        return;
    }
    rg_parallel_for(
        count, grain, [](void* context, int64_t begin, int64_t end) { (*static_cast<Task*>(context))(begin, end); },
        &task);
}

} // namespace retrograde
