#pragma once

#include "core/load/recording/manifest.h"
#include "core/trace/ledger.h"

namespace retrograde::recording {

/// Null if the recording has none. Throws InputError if it is corrupt.
std::shared_ptr<const Ledger> readLedger(const ZipArchive& archive, const Manifest& manifest);

} // namespace retrograde::recording
