#include "core/ops/nn/formulas.h"

namespace retrograde::nn {

Tensor scaled(const Tensor& x, const Tensor& factor) {
    return factor ? x * factor : x;
}

Tensor plus(const Tensor& a, const Tensor& b) {
    if (a && b) {
        return a + b;
    }
    return a ? a : b;
}

Tensor view(const Tensor& x, const Shape& sizes) {
    return aten("view", x, sizes);
}

Tensor permute(const Tensor& x, const Shape& order) {
    return aten("permute", x, order);
}

Tensor squeeze(const Tensor& x, std::int64_t dimension) {
    return aten("squeeze.dim", x, dimension);
}

Tensor transposed(const Tensor& x) {
    return aten("transpose.int", x, -2, -1);
}

Tensor slice(const Tensor& x, std::int64_t dimension, std::int64_t begin, std::int64_t end) {
    return call("slice.Tensor", {x, dimension, begin, end});
}

Tensor mean(const Tensor& x, const Shape& dimensions, bool keepDimensions) {
    return aten("mean.dim", x, dimensions, keepDimensions);
}

Reduction reductionOf(const Value& argument) {
    const std::int64_t number = argument.integer();
    if (number < kNoReduction || number > kSum) {
        throw OpError("reduction must be none, mean or sum", "ValueError");
    }
    return static_cast<Reduction>(number);
}

Tensor reduced(const Tensor& losses, Reduction reduction) {
    return reduction == kNoReduction ? losses : aten(reduction == kMean ? "mean" : "sum", losses);
}

} // namespace retrograde::nn
