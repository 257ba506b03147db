#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <vector>

namespace retrograde {

/// Ids by the numbers that a recording gives its tensors and nodes. Those come in long runs, but may start anywhere,
/// so neighbours share a page: it takes a fraction of a hash table's memory and cache misses.
template <class IdType>
class NumberMap {
public:
    /// None if the number has no id.
    IdType find(std::int64_t number) const {
        const auto page = pages_.find(number >> kPageBits);
        return page == pages_.end() ? IdType() : ids_[page->second + (number & kInPage)];
    }

    /// Valid until the next call.
    IdType& operator[](std::int64_t number) {
        const auto [page, isNew] = pages_.try_emplace(number >> kPageBits, ids_.size());
        if (isNew) {
            ids_.resize(ids_.size() + kInPage + 1);
        }
        return ids_[page->second + (number & kInPage)];
    }

    /// In no order, and with many that are none.
    const std::vector<IdType>& ids() const { return ids_; }

private:
    static constexpr int kPageBits = 6;
    static constexpr std::int64_t kInPage = (1 << kPageBits) - 1;

    absl::flat_hash_map<std::int64_t, std::size_t> pages_;
    std::vector<IdType> ids_;
};

} // namespace retrograde
