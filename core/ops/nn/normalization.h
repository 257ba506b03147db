// What batch, layer and group norm share. Each computes (x - mean) * rstd * weight + bias, with statistics over
// different dimensions.
#pragma once

#include "core/ops/nn/support.h"

namespace retrograde::nn {

/// The type of the statistics: that of the parameters, which may be float32 beside a 16-bit input.
DType parameterType(const Arguments& op, std::initializer_list<std::string_view> parameters);

/// A norm's derivatives in ops. `mean` and `rstd` broadcast against the input.
class NormFormulas {
public:
    /// The statistics were taken over `dimensions`; none means that they are constants.
    NormFormulas(const Tensor& input, const Tensor& mean, Tensor rstd, Shape dimensions);

    const Tensor& normalized() const { return normalized_; }
    /// From a gradient of the normalized input to one of the input. The map is its own transpose.
    Tensor throughNorm(const Tensor& grad) const;

    /// Gives the node of a fused backward op the gradients of "grad_out", "input" and "weight".
    /// `parameterSizes` is the shape in which a weight broadcasts against the input.
    void differentiateBackward(NodeCall& node, const Shape& parameterSizes) const;

private:
    Tensor average(const Tensor& x) const;

    Tensor rstd_;
    Tensor normalized_;
    Shape dimensions_;
};

} // namespace retrograde::nn
