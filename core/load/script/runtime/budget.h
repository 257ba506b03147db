#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

namespace retrograde::script {

/// Meters the work and the memory of the script that runs on this thread, for as long as it lives.
/// Going past a limit throws Rejection.
class Budget {
public:
    /// `poll` is called every few thousand steps, and may throw to end the run.
    Budget(uint64_t maxSteps, uint64_t maxBytes, std::function<void()> poll);
    ~Budget();
    Budget(const Budget&) = delete;
    Budget& operator=(const Budget&) = delete;

    /// A step is a statement, a call, a turn of a loop, or about that much work within a built-in.
    static void spend(uint64_t steps = 1);
    static void spendOnBytes(size_t bytes) { spend(bytes / kBytesPerStep); }
    /// Call before building something whose size the script chooses.
    static void ensureRoom(uint64_t count, uint64_t bytesEach = 1);
    static void allocate(size_t bytes);
    static void release(size_t bytes) noexcept;

private:
    static constexpr size_t kBytesPerStep = 64;

    uint64_t maxSteps_;
    uint64_t maxBytes_;
    std::function<void()> poll_;
    uint64_t steps_ = 0;
    uint64_t nextCheck_ = 0;
    int64_t bytes_ = 0;
    Budget* outer_;
};

/// An allocator that charges the Budget.
template <typename T>
struct Metered {
    using value_type = T;

    Metered() = default;
    template <typename U>
    Metered(const Metered<U>&) {}

    T* allocate(size_t count) {
        Budget::allocate(count * sizeof(T));
        return std::allocator<T>().allocate(count);
    }
    void deallocate(T* items, size_t count) noexcept {
        Budget::release(count * sizeof(T));
        std::allocator<T>().deallocate(items, count);
    }
    bool operator==(const Metered&) const = default;
};

} // namespace retrograde::script
