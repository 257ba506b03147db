#pragma once

// Memory along the eager run's steps. Inputs take the same memory either way, and are left out.

#include "core/analysis/partition/partition.h"

namespace retrograde::partition {

struct MemorySample {
    StepId step;
    /// The most that is alive during that step.
    std::int64_t bytes = 0;
};

/// One storage.
struct Holding {
    std::string name;
    std::int64_t bytes = 0;
    /// It is kept for backward; otherwise it is a temporary or a gradient.
    bool saved = false;
    /// Where it was made.
    StackId stack;
    /// Its tensor in the eager run, and in the partitioned curve its node.
    TensorId tensor;
    JointId node;
};

struct MemoryCurve {
    /// In the order of the steps. A step with no sample holds what the one before it left.
    std::vector<MemorySample> samples;
    MemorySample peak;
    /// What is alive at the peak, largest first.
    std::vector<Holding> atPeak;
};

MemoryCurve eagerMemory(const JointGraph& graph);
/// Each value is freed after its last use, and is recomputed just before its first one.
MemoryCurve partitionedMemory(const Partition& partition);

struct MemoryShare {
    /// A module's path or "train.py:27".
    std::string label;
    std::int64_t bytes = 0;
    std::size_t tensors = 0;
    /// Of one of the tensors.
    StackId stack;
};

/// The saved tensors at the peak, largest share first. Those outside any module share one label.
std::vector<MemoryShare> savedByModule(const Trace& trace, const MemoryCurve& curve);
std::vector<MemoryShare> savedByLine(const Trace& trace, const MemoryCurve& curve);

} // namespace retrograde::partition
