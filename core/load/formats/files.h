#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace retrograde {

/// Reads a regular file, or its first `atMost` bytes. Throws InputError.
std::string readFile(const std::string& path, std::int64_t atMost = INT64_MAX);

/// Where a chain of symbolic links ends, whether or not a file is there. Throws InputError for a circle.
std::string followLinks(const std::string& path);

/// A character device, a pipe, or a name for an open descriptor: something to write to, and not to replace.
bool isStream(const std::string& path);

/// Replaces a file in one step, so that a failed write leaves what was there. Links and the mode stay. Throws
/// InputError. For a name that the user gave, see OutputFile.
void writeFileAtomically(const std::string& path, std::string_view bytes);

} // namespace retrograde
