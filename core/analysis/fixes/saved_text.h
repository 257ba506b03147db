#pragma once

// A recording holds a source file as Python reads it: UTF-8, with `\n` and no byte order mark. On disk it may differ in
// all three, and a patch must keep them.

#include <optional>
#include <string>
#include <string_view>

namespace retrograde::fixes {

/// A file in UTF-8, with its own line ends and mark. Nothing if it cannot be read.
std::optional<std::string> readSource(const std::string& path);

/// The bytes to save, in the encoding that the text declares. Nothing if that has no place for one of its letters.
std::optional<std::string> encodedSource(const std::string& text);

std::string asPythonReads(std::string_view text);

/// `text` with the mark and the line ends of `saved`, of which it is a new version.
std::string inStyleOf(std::string_view saved, std::string_view text);

} // namespace retrograde::fixes
