#pragma once

#include <string>
#include <string_view>

namespace retrograde::ops {

/// Ends a schema with the keyword parameters that every factory has.
inline std::string withOptions(std::string_view start, std::string_view end = ")", std::string_view dtype = "None") {
    std::string schema(start);
    schema.append("ScalarType? dtype=").append(dtype);
    return schema.append(", Layout? layout=None, Device? device=None, bool? pin_memory=None").append(end);
}

inline constexpr std::string_view kAndMemoryFormat = ", MemoryFormat? memory_format=None)";

} // namespace retrograde::ops
