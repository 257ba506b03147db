#pragma once

// While a repro shrinks, each op that the engine lacks has a stand-in that the engine can run.

#include "core/analysis/shrink/sketch.h"

namespace retrograde::shrinking {

/// Each overload once, in the order of the script.
std::vector<std::string> opaqueOpsOf(const Sketch& sketch);

void restoreOpaqueOps(Sketch& sketch);

} // namespace retrograde::shrinking
