#pragma once

// Python's three ways to format, none of which depends on the locale.

#include "core/load/script/runtime/value.h"

namespace retrograde::script {

std::string reprOfFloat(double real);

/// `format(value, spec)`, after the conversion `!r` or `!s` if one is given.
std::string formatValue(const Value& value, std::string_view spec, char conversion = 0);
std::string formatText(const std::string& text, std::string_view spec);

/// `pattern.format(...)`.
std::string formatFields(std::string_view pattern, const Arguments& arguments);

/// `pattern % values`.
std::string formatPercent(std::string_view pattern, const Value& values);

} // namespace retrograde::script
