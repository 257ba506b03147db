#pragma once

#include "core/analysis/shrink/sketch.h"

#include <functional>

namespace retrograde::shrinking {

/// Makes the tensors as small as `stillFails` allows. It knows no op's shape rule: it changes equal or proportional
/// numbers together, and lets the engine say whether they still fit. It must know every op.
void shrinkSizes(Sketch& sketch, const std::function<bool(const Sketch&)>& stillFails);

} // namespace retrograde::shrinking
