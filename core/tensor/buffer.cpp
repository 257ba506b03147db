#include "core/tensor/buffer.h"

#include "core/tensor/errors.h"
#include "core/tensor/huge_pages.h"

#include <fmt/format.h>

#include <cstdlib>
#include <cstring>
#include <new>
#include <utility>

namespace retrograde {
namespace {

thread_local std::int64_t limit = INT64_MAX / 2;
thread_local std::int64_t used = 0;

std::int64_t megabytes(std::int64_t bytes) {
    return (bytes + (1 << 20) - 1) >> 20;
}

} // namespace

BufferPtr Buffer::allocate(std::int64_t bytes) {
    if (bytes > limit - used) {
        throw ValuesTooLarge(fmt::format("tensor values would take {} MB, past the limit of {} MB; raise it with "
                                         "--max-memory, or run without values with --shapes-only",
                                         megabytes(used + bytes), megabytes(limit)));
    }
    void* memory = std::malloc(sizeof(Buffer) + static_cast<std::size_t>(bytes));
    if (memory == nullptr) {
        throw ValuesTooLarge(fmt::format(
            "this machine has no room for a tensor of {} MB; run without values with --shapes-only", megabytes(bytes)));
    }
    preferHugePages(memory, static_cast<std::size_t>(bytes));
    used += bytes;
    return {new (memory) Buffer(bytes)};
}

void Buffer::destroy(Buffer* buffer) {
    used -= buffer->bytes_;
    buffer->~Buffer();
    std::free(buffer);
}

BufferPtr Buffer::copy() const {
    BufferPtr result = allocate(bytes_);
    std::memcpy(result->data(), data(), static_cast<std::size_t>(bytes_));
    return result;
}

MemoryLimit::MemoryLimit(std::int64_t bytes)
    : outerLimit_(std::exchange(limit, std::min(bytes, INT64_MAX / 2))), outerUsed_(std::exchange(used, 0)) {}

MemoryLimit::~MemoryLimit() {
    limit = outerLimit_;
    used += outerUsed_;
}

} // namespace retrograde
