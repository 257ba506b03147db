#include "core/load/script/syntax/text.h"

#include <algorithm>
#include <charconv>
#include <limits>

namespace retrograde::script {
namespace {

bool startsCharacter(char byte) {
    return (byte & 0xC0) != 0x80;
}

} // namespace

bool appendUtf8(uint32_t codePoint, std::string& out) {
    if (codePoint > 0x10FFFF || (codePoint >= 0xD800 && codePoint <= 0xDFFF)) {
        return false;
    }
    const int tail = codePoint < 0x80 ? 0 : codePoint < 0x800 ? 1 : codePoint < 0x10000 ? 2 : 3;
    const uint32_t marker = tail == 0 ? 0 : 0xFF80U >> tail;
    out += static_cast<char>(marker | codePoint >> (6 * tail));
    for (int shift = 6 * (tail - 1); shift >= 0; shift -= 6) {
        out += static_cast<char>(0x80 | (codePoint >> shift & 0x3F));
    }
    return true;
}

size_t characterCount(std::string_view utf8) {
    return std::count_if(utf8.begin(), utf8.end(), startsCharacter);
}

std::vector<std::string_view> characters(std::string_view utf8) {
    std::vector<std::string_view> result;
    for (size_t begin = 0, end = 1; begin < utf8.size(); ++end) {
        if (end == utf8.size() || startsCharacter(utf8[end])) {
            result.push_back(utf8.substr(begin, end - begin));
            begin = end;
        }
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

} // namespace retrograde::script
