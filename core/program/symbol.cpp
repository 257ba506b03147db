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

std::uint32_t numberOf(std::string_view text) {
    static auto& table = *new SymbolTable;
    const std::scoped_lock lock(table.mutex);
    if (const auto found = table.numbers.find(text); found != table.numbers.end()) {
        return found->second;
    }
    const auto number = static_cast<std::uint32_t>(table.numbers.size() + 1);
    if (std::has_single_bit(number)) {
        shelves[std::bit_width(number >> 1)] = new std::string[number];
    }
    table.numbers.emplace(textOf(number) = text, number);
    return number;
}

} // namespace

Symbol::Symbol(std::string_view text) {
    if (text.empty()) {
        return;
    }
    // A loader asks for the same few names millions of times, which this answers with no lock and no hashing.
    thread_local std::array<std::uint32_t, 256> recent{};
    std::uint32_t& guess = recent[(text.size() * 31 + text.front() * 7U + text[text.size() / 2]) % recent.size()];
    if (guess == 0 || textOf(guess) != text) {
        guess = numberOf(text);
    }
    number_ = guess;
}

const std::string& Symbol::str() const {
    static const std::string nothing;
    return empty() ? nothing : textOf(number_);
}

} // namespace retrograde
