#pragma once

#include "core/trace/trace.h"

#include <deque>

namespace retrograde {

/// Keeps old values in a trace within a budget. The oldest go first, because a fault is at the end of a run.
class ValueHistory {
public:
    ValueHistory(Trace& trace, std::int64_t budget) : trace_(trace), budget_(budget) {}

    /// Keeps a storage's first contents, or with a write, its contents after that.
    void keep(StorageId storage, WriteId write, const BufferPtr& values);

private:
    struct Entry {
        StorageId storage;
        WriteId write;
    };

    BufferPtr& placeOf(Entry entry);

    Trace& trace_;
    std::int64_t budget_;
    std::int64_t keptBytes_ = 0;
    std::deque<Entry> kept_;
};

} // namespace retrograde
