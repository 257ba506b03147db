#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace retrograde::python {

// Text is UTF-8. A byte that is part of no character counts as a character of its own.

/// Empty for empty text.
std::string_view firstCharacter(std::string_view text);
size_t characterCount(std::string_view text);
std::vector<std::string_view> characters(std::string_view text);

/// Reads the whole text as a decimal number, "inf" or "nan", whatever the locale.
std::optional<double> parseFloat(std::string_view text);

} // namespace retrograde::python
