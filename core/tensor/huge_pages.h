#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

namespace retrograde {

/// Asks for huge pages under a large block. A run keeps what it computes, so most of its memory is fresh, and faulting
/// that in 4 kB at a time took a quarter of a ResNet's step. Systems without huge pages ignore the request.
inline void preferHugePages(void* block, std::size_t bytes) {
    constexpr std::size_t kHugePage = std::size_t{2} << 20;
    if (bytes >= kHugePage / 4) {
        // The pages at the two ends are shared with neighbouring blocks, which are likely to be large too.
        const std::size_t lead = reinterpret_cast<std::uintptr_t>(block) % kHugePage;
        const std::size_t pages = (lead + bytes + kHugePage - 1) / kHugePage;
        madvise(static_cast<char*>(block) - lead, pages * kHugePage, MADV_HUGEPAGE);
    }
}

} // namespace retrograde
