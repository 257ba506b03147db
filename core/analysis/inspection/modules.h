#pragma once

#include "core/trace/trace.h"

namespace retrograde {

/// Whether a dotted path is `module` or lies inside it.
inline bool isWithin(std::string_view path, std::string_view module) {
    return path.starts_with(module) && (path.size() == module.size() || path[module.size()] == '.');
}

/// The kept iteration with ops that is nearest to one of the run. None if no ops were kept.
IterationId nearestKeptIteration(const Trace& trace, std::int64_t number);

/// Where a module or a parameter is best seen in an iteration: where its gradient arrives, or else at its first op.
/// For no path, the start of the iteration's backward. None if it takes no part.
StepId stepShowing(const Trace& trace, IterationId iteration, std::string_view path);

} // namespace retrograde
