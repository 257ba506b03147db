#pragma once

// While a repro shrinks, each op that the engine lacks has a stand-in that the engine can run.

#include "core/analysis/shrink/python_writer.h"

namespace retrograde::shrinking {

/// Each overload once, in the order of the script.
std::vector<std::string> opaqueOpsOf(const Sketch& sketch);

/// Whether the shape rule of every opaque op is known. Otherwise only the sizes of the run are sure to fit.
bool canResize(const Sketch& sketch);

/// Whether each stand-in, in this run of the script, had sizes that its op accepts and gave the sizes that it gives.
bool standInsFit(const Script& script, const Trace& run);

void restoreOpaqueOps(Sketch& sketch);

} // namespace retrograde::shrinking
