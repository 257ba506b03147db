#include "core/program/symbol.h"

#include <absl/container/flat_hash_map.h>

#include <array>
#include <bit>
#include <mutex>

namespace retrograde {
namespace {

/// Shelf n holds the texts whose numbers have n + 1 binary digits. No text ever moves, so reading needs no lock.
/// They are never destroyed: a worker may still hold symbols while the process exits.
constinit std::array<std::string*, 32> shelves{};

std::string& textOf(std::uint32_t number) {
    return shelves[std::bit_width(number >> 1)][number - std::bit_floor(number)];
}

struct SymbolTable {
    std::mutex mutex;
    absl::flat_hash_map<std::string_view, std::uint32_t> numbers;
};

} // namespace

Symbol::Symbol(std::string_view text) {
    if (text.empty()) {
        return;
    }
    static auto& table = *new SymbolTable;
    const std::scoped_lock lock(table.mutex);
    if (const auto found = table.numbers.find(text); found != table.numbers.end()) {
        number_ = found->second;
        return;
    }
    number_ = static_cast<std::uint32_t>(table.numbers.size() + 1);
    if (std::has_single_bit(number_)) {
        shelves[std::bit_width(number_ >> 1)] = new std::string[number_];
    }
    table.numbers.emplace(textOf(number_) = text, number_);
}

const std::string& Symbol::str() const {
    static const std::string nothing;
    return empty() ? nothing : textOf(number_);
}

} // namespace retrograde
