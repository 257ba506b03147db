#pragma once

#include <cstdint>
#include <vector>

namespace retrograde::partition {

struct KnapsackItem {
    std::int64_t weight = 0;
    double value = 0;
};

/// For each item, whether it is in the most valuable set that weighs at most `capacity`. Beyond about
/// 10^8 items times capacity, the set is chosen greedily by value for weight.
std::vector<bool> packKnapsack(const std::vector<KnapsackItem>& items, std::int64_t capacity);

} // namespace retrograde::partition
