#include "core/python/stack_guard.h"

#include <pthread.h>

#include <algorithm>
#include <cstdint>

namespace retrograde::python {
namespace {

uintptr_t lowestSafeAddress() {
    // Leaves room for an op, its kernel and the unwinder.
    constexpr size_t kReserve = size_t{768} * 1024;
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0) {
        return 0;
    }
    void* bottom = nullptr;
    size_t size = 0;
    pthread_attr_getstack(&attributes, &bottom, &size);
    pthread_attr_destroy(&attributes);
    return reinterpret_cast<uintptr_t>(bottom) + std::min(kReserve, size / 2);
}

} // namespace

bool stackIsLow() {
    thread_local const uintptr_t floor = lowestSafeAddress();
    return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) < floor;
}

void requireStack(Span span) {
    if (stackIsLow()) {
        throw ParseError(span, "the code nests deeper than the stack allows", ParseError::Reason::TooDeep);
    }
}

} // namespace retrograde::python
