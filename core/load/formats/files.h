#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace retrograde {

/// Reads a regular file, or its first `atMost` bytes. Throws InputError.
std::string readFile(const std::string& path, std::int64_t atMost = INT64_MAX);

/// Replaces a file in one step, so that a failed write leaves what was there. Throws InputError.
void writeFileAtomically(const std::string& path, std::string_view bytes);

} // namespace retrograde
