#pragma once

#include "core/analysis/fixes/remedy.h"

namespace retrograde::fixes {

/// The trace's program with a remedy applied, or null if instructions cannot express it. As an edit of the source
/// would, it changes every time that a line ran, not only the time that failed.
std::shared_ptr<Program> editProgram(const Trace& trace, const Remedy& remedy);

} // namespace retrograde::fixes
