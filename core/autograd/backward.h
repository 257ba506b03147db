#pragma once

#include "core/autograd/runtime.h"

namespace retrograde {

/// The Backward instruction, or with `isGrad`, the Grad instruction and its results.
Tensors runBackward(Runtime& runtime, const BackwardRequest& request, bool isGrad);

} // namespace retrograde
