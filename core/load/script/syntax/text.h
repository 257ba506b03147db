#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace retrograde::script {

/// Returns false, and appends nothing, for a number that is not a Unicode scalar value.
bool appendUtf8(uint32_t codePoint, std::string& out);

size_t characterCount(std::string_view utf8);
std::vector<std::string_view> characters(std::string_view utf8);

/// Reads the whole text as a decimal number, "inf" or "nan", whatever the locale.
std::optional<double> parseFloat(std::string_view text);

} // namespace retrograde::script
