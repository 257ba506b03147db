#pragma once

#include "core/trace/records.h"

#include <atomic>
#include <functional>
#include <memory>

namespace retrograde {

/// Each is set well above real use. Passing one throws LimitExceeded, which names its flag.
struct Limits {
    /// --max-file-size: of a model file.
    std::int64_t fileBytes = std::int64_t{16} << 20;
    /// --max-nesting: of brackets, blocks and nested graphs.
    std::int64_t nesting = 200;
    /// --max-recursion: of function calls and reentrant backward calls.
    std::int64_t recursion = 1000;
    /// --max-steps: statements that a model file executes.
    std::int64_t steps = 20'000'000;
    /// --max-loop-nodes: by which one `while` loop of a model file grows the graph that is alive.
    std::int64_t loopNodes = 500'000;
    /// --max-script-bytes: the strings, lists and other Python values of a model file.
    std::int64_t scriptBytes = std::int64_t{512} << 20;
    /// --max-ops: ops that a run executes, those of derivatives included.
    std::int64_t ops = 10'000'000;
    /// --max-trace: bytes that the record of a run takes, tensor values apart.
    std::int64_t traceBytes = std::int64_t{2} << 30;
    /// --max-memory: bytes of tensor values alive at once.
    std::int64_t tensorBytes = std::int64_t{8} << 30;
    /// --max-unpacked: bytes that an archive unpacks to.
    std::int64_t unpackedBytes = std::int64_t{16} << 30;
};

/// Shared between a run and whoever watches it from another thread.
struct Progress {
    /// Set it to make the run throw Cancelled.
    std::atomic<bool> cancelled = false;
    std::atomic<std::int64_t> opsDone = 0;
    /// 0 if unknown.
    std::atomic<std::int64_t> opsExpected = 0;
};

struct EngineOptions {
    std::uint64_t seed = 0;
    bool shapesOnly = false;
    /// Record each autograd error that can be stepped over as skipped, and carry on.
    bool keepGoing = false;
    /// Run the paths that lead to this node before all others, as another device's thread might.
    NodeId runFirst;
    /// Bytes of old values that the trace may keep for inspection.
    std::int64_t historyBytes = std::int64_t{1} << 30;
    Limits limits;
    std::shared_ptr<Progress> progress;
};

} // namespace retrograde
