// What the fuzz targets share. An input may be refused with an InputError; any other way out is a finding.
#pragma once

#include "core/load/run_options.h"

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace retrograde::fuzz {

inline std::string_view textOf(const std::uint8_t* data, std::size_t size) {
    return {reinterpret_cast<const char*>(data), size};
}

/// Limits low enough that a run takes milliseconds. A run that is slow or large all the same has escaped them.
RunOptions tightOptions();

/// Writes a file in a folder of this process, and returns its path.
std::string writeInput(std::string_view name, std::string_view bytes);
/// The same for a zip archive, whose checksums no mutation would get right. Each entry of `entries` starts with a
/// line "=== NAME".
std::string writeArchive(std::string_view name, std::string_view entries);

/// Does to a file what `check`, `dump` and `shrink` do.
void examine(const std::string& path);

/// Changes whole numbers, words and lines, so that most results still parse. For LLVMFuzzerCustomMutator.
std::size_t mutateText(std::uint8_t* data, std::size_t size, std::size_t maxSize, unsigned seed);

} // namespace retrograde::fuzz
