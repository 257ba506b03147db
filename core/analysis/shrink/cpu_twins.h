#pragma once

#include "core/analysis/shrink/sketch.h"

namespace retrograde::shrinking {

/// Puts the CPU's op in the place of one that only a GPU has. Returns false if the CPU has none that saves the same.
bool replaceByCpuTwin(Statement& statement);

} // namespace retrograde::shrinking
