#pragma once

#include "core/load/recording/manifest.h"
#include "core/program/compilation.h"

namespace retrograde::recording {

/// The compiled regions of a recording.
struct RecordedRegions {
    struct Entry {
        /// None if its graphs were not recorded, and then `obstacle` may say why.
        RegionId region;
        std::string obstacle;
    };

    Compilation compilation;
    /// By the number that events give.
    std::unordered_map<std::int64_t, Entry> entries;
};

/// Adds the stacks of their ops to the manifest's sources. Throws Corrupt.
RecordedRegions readRegions(const ZipArchive& archive, Manifest& manifest);

} // namespace retrograde::recording
