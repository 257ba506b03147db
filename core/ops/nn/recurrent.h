#pragma once

#include "core/autograd/tensor.h"

namespace retrograde::nn {

/// Splits the gates of a cell, which lie side by side. Throws OpError if the shape does not hold that many.
Tensors gatesOf(const Tensor& joint, std::int64_t count);

} // namespace retrograde::nn
