#pragma once

#include "core/autograd/runtime.h"

namespace retrograde {

using Region = std::function<Returned(const Tensors&)>;

/// The Checkpoint instruction. Runs `region` with placeholders in its nodes' slots; the first of them
/// that a backward call unpacks runs `recompute`, which must save the same tensors in the same order.
Tensors runCheckpoint(Runtime& runtime, const Region& region, Region recompute, const Tensors& arguments,
                      bool preserveRngState);

} // namespace retrograde
