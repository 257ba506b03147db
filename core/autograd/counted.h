#pragma once

#include <cstdint>

namespace retrograde {

class Runtime;

/// Reference-counted on one thread. Objects that die together are destroyed by a loop, so that a
/// chain of any length overflows no stack.
struct Counted {
    explicit Counted(Runtime& owner) : runtime(owner) {}
    virtual ~Counted() = default;
    Counted(const Counted&) = delete;
    Counted& operator=(const Counted&) = delete;

    Runtime& runtime;
    std::uint32_t references = 0;
};

void bury(Counted* object);

inline void intrusive_ptr_add_ref(Counted* object) {
    ++object->references;
}
inline void intrusive_ptr_release(Counted* object) {
    if (--object->references == 0) {
        bury(object);
    }
}

} // namespace retrograde
