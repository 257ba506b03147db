#pragma once

#include "core/autograd/tensor.h"

namespace retrograde::nn {

/// Contracts the operands two at a time: the pairs that `path` lists, or from left to right if it is empty.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands, const Shape& path);

} // namespace retrograde::nn
