#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace retrograde {

/// A name interned for the life of the process: one pointer to copy and compare, usable from any thread.
class Symbol {
public:
    Symbol() = default;
    explicit Symbol(std::string_view text);

    const std::string& str() const;
    bool empty() const { return text_ == nullptr; }

    bool operator==(const Symbol&) const = default;
    bool operator==(std::string_view text) const { return str() == text; }

private:
    friend struct std::hash<Symbol>;
    const std::string* text_ = nullptr;
};

} // namespace retrograde

template <>
struct std::hash<retrograde::Symbol> {
    std::size_t operator()(retrograde::Symbol symbol) const noexcept { return std::hash<const void*>()(symbol.text_); }
};
