#pragma once

#include "core/load/formats/json.h"
#include "core/load/formats/zip_archive.h"

#include <functional>

namespace retrograde {

/// Calls `receive` with the object on each line of an entry. Another thread unpacks and parses the lines that come
/// next. A line that is no object throws Corrupt, once those before it have been received.
void forEachJsonLine(const ZipArchive& archive, const std::string& entry,
                     const std::function<void(const Json&)>& receive);

} // namespace retrograde
