#pragma once

#include <boost/smart_ptr/intrusive_ptr.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace retrograde {

class Buffer;
using BufferPtr = boost::intrusive_ptr<Buffer>;

/// Reference-counted raw memory. A shared buffer is never written: a storage copies it first, which
/// is how a trace keeps old values.
class alignas(16) Buffer {
public:
    /// Uninitialised. Throws ValuesTooLarge when the thread's MemoryLimit would be passed.
    static BufferPtr allocate(std::int64_t bytes);

    BufferPtr copy() const;
    std::byte* data() { return reinterpret_cast<std::byte*>(this + 1); }
    const std::byte* data() const { return reinterpret_cast<const std::byte*>(this + 1); }
    std::int64_t bytes() const { return bytes_; }
    bool isShared() const { return references_.load(std::memory_order_acquire) > 1; }

private:
    explicit Buffer(std::int64_t bytes) : bytes_(bytes) {}
    static void destroy(Buffer* buffer);

    friend void intrusive_ptr_add_ref(Buffer* buffer) { buffer->references_.fetch_add(1, std::memory_order_relaxed); }
    friend void intrusive_ptr_release(Buffer* buffer) {
        if (buffer->references_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
            destroy(buffer);
        }
    }

    std::atomic<std::int32_t> references_ = 0;
    std::int64_t bytes_;
};

/// While it lives, bounds the bytes that this thread allocates and has not freed.
class MemoryLimit {
public:
    explicit MemoryLimit(std::int64_t bytes);
    ~MemoryLimit();
    MemoryLimit(const MemoryLimit&) = delete;
    MemoryLimit& operator=(const MemoryLimit&) = delete;

private:
    std::int64_t outerLimit_;
    std::int64_t outerUsed_;
};

} // namespace retrograde
