#include "core/analysis/partition/knapsack.h"

#include <algorithm>
#include <numeric>

namespace retrograde::partition {
namespace {

constexpr std::int64_t kLargestTable = 100'000'000;

std::vector<bool> packGreedily(const std::vector<KnapsackItem>& items, std::int64_t capacity) {
    std::vector<std::size_t> order(items.size());
    std::iota(order.begin(), order.end(), 0);
    const auto density = [&](std::size_t i) { return items[i].value / (static_cast<double>(items[i].weight) + 1e-9); };
    std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) { return density(a) > density(b); });
    std::vector<bool> packed(items.size());
    for (const std::size_t i : order) {
        packed[i] = items[i].weight <= capacity;
        capacity -= packed[i] ? items[i].weight : 0;
    }
    return packed;
}

} // namespace

std::vector<bool> packKnapsack(const std::vector<KnapsackItem>& items, std::int64_t capacity) {
    const std::int64_t width = capacity + 1;
    if (std::ssize(items) * width > kLargestTable) {
        return packGreedily(items, capacity);
    }
    std::vector<double> bestValues(width);
    std::vector<std::uint8_t> improvements(items.size() * width);
    for (std::size_t i = 0; i < items.size(); ++i) {
        const auto [weight, value] = items[i];
        double* best = bestValues.data();
        std::uint8_t* improves = improvements.data() + i * width;
        for (std::int64_t room = capacity; room >= weight; --room) {
            if (best[room - weight] + value > best[room]) {
                best[room] = best[room - weight] + value;
                improves[room] = 1;
            }
        }
    }
    std::vector<bool> packed(items.size());
    for (std::size_t i = items.size(); i-- > 0;) {
        packed[i] = improvements[i * width + capacity] != 0;
        capacity -= packed[i] ? items[i].weight : 0;
    }
    return packed;
}

} // namespace retrograde::partition
