#pragma once

#include "core/analysis/shrink/sketch.h"

#include <functional>

namespace retrograde::shrinking {

/// Makes the tensors as small as `stillFails` allows. It knows no op's shape rule: it changes equal or proportional
/// numbers together, and lets the engine say whether they still fit.
void shrinkSizes(Sketch& sketch, const std::function<bool(const Sketch&)>& stillFails);

/// For the one opaque op that is common and whose shape rule we know: the CPU's fused LSTM layer.
void shrinkOpaqueSizes(Sketch& sketch);

} // namespace retrograde::shrinking
