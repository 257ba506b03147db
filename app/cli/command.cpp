#include "app/cli/command.h"

#include <fmt/format.h>

#include <cctype>
#include <charconv>
#include <cmath>
#include <string_view>

namespace retrograde::cli {
namespace {

/// Reads a number from the front of `text` and removes it.
template <class Number>
std::optional<Number> takeNumber(std::string_view& text) {
    Number number{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc()) {
        return std::nullopt;
    }
    text.remove_prefix(end - text.data());
    return number;
}

std::optional<double> unitBytes(std::string_view unit) {
    std::string upper;
    for (const unsigned char letter : unit) {
        if (letter != ' ') {
            upper += static_cast<char>(std::toupper(letter));
        }
    }
    double size = 1;
    for (const std::string prefix : {"", "K", "M", "G", "T"}) {
        if (upper == prefix || upper == prefix + "B" || upper == prefix + "IB") {
            return size;
        }
        size *= 1024;
    }
    return std::nullopt;
}

} // namespace

std::string Invocation::text(const std::string& name, const std::string& fallback) const {
    const auto found = values_.find(name);
    return found == values_.end() || found->second.empty() ? fallback : found->second.back();
}

std::vector<std::string> Invocation::all(const std::string& name) const {
    const auto found = values_.find(name);
    return found == values_.end() ? std::vector<std::string>() : found->second;
}

std::optional<std::int64_t> Invocation::integer(const std::string& name, std::int64_t least) const {
    if (!has(name)) {
        return std::nullopt;
    }
    const std::string given = text(name);
    std::string_view rest = given;
    const auto number = takeNumber<std::int64_t>(rest);
    if (!number || !rest.empty() || *number < least) {
        throw UsageError(fmt::format("{} takes a whole number of {} or more, not '{}'", name, least, given));
    }
    return number;
}

std::optional<double> Invocation::real(const std::string& name) const {
    if (!has(name)) {
        return std::nullopt;
    }
    const std::string given = text(name);
    std::string_view rest = given;
    const auto number = takeNumber<double>(rest);
    if (!number || !rest.empty() || !std::isfinite(*number)) {
        throw UsageError(fmt::format("{} takes a number, not '{}'", name, given));
    }
    return number;
}

std::optional<std::int64_t> Invocation::bytes(const std::string& name) const {
    if (!has(name)) {
        return std::nullopt;
    }
    const std::string given = text(name);
    std::string_view rest = given;
    const auto number = takeNumber<double>(rest);
    const auto unit = unitBytes(rest);
    if (!number || !unit || !(*number >= 0 && *number * *unit < 0x1p62)) {
        throw UsageError(fmt::format("{} takes a size such as 4096, 512MB or 8GB, not '{}'", name, given));
    }
    return static_cast<std::int64_t>(*number * *unit);
}

} // namespace retrograde::cli
