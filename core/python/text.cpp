#include "core/python/text.h"

#include <utf8.h>

#include <algorithm>
#include <charconv>
#include <limits>

namespace retrograde::python {

std::string_view firstCharacter(std::string_view text) {
    // A character has at most four bytes, and no shorter part of it is valid.
    for (size_t size = 1; size <= std::min<size_t>(4, text.size()); ++size) {
        if (utf8::is_valid(text.data(), text.data() + size)) {
            return text.substr(0, size);
        }
    }
    return text.substr(0, 1);
}

size_t characterCount(std::string_view text) {
    if (utf8::is_valid(text.data(), text.data() + text.size())) {
        return utf8::unchecked::distance(text.data(), text.data() + text.size());
    }
    return characters(text).size();
}

std::vector<std::string_view> characters(std::string_view text) {
    std::vector<std::string_view> result;
    while (!text.empty()) {
        result.push_back(firstCharacter(text));
        text.remove_prefix(result.back().size());
    }
    return result;
}

std::optional<double> parseFloat(std::string_view text) {
    if (text.starts_with('+') && !text.starts_with("+-")) {
        text.remove_prefix(1);
    }
    double value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error == std::errc::invalid_argument || end != text.data() + text.size()) {
        return std::nullopt;
    }
    if (error == std::errc::result_out_of_range) {
        const bool underflows = text.find('-', 1) != std::string_view::npos;
        value = underflows ? 0 : std::numeric_limits<double>::infinity();
        return text.starts_with('-') ? -value : value;
    }
    return value;
}

} // namespace retrograde::python
