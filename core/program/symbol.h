#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace retrograde {

/// A name interned for the life of the process: four bytes to copy and compare, usable from any thread.
class Symbol {
public:
    Symbol() = default;
    explicit Symbol(std::string_view text);

    const std::string& str() const;
    bool empty() const { return number_ == 0; }
    /// Differs from one process to the next.
    std::uint32_t number() const { return number_; }
    static Symbol numbered(std::uint32_t number) {
        Symbol symbol;
        symbol.number_ = number;
        return symbol;
    }

    bool operator==(const Symbol&) const = default;
    bool operator==(std::string_view text) const { return str() == text; }

private:
    std::uint32_t number_ = 0;
};

} // namespace retrograde

template <>
struct std::hash<retrograde::Symbol> {
    std::size_t operator()(retrograde::Symbol symbol) const noexcept { return symbol.number(); }
};
