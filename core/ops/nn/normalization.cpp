#include "core/ops/nn/normalization.h"

#include "core/ops/nn/formulas.h"

namespace retrograde::nn {

DType parameterType(const Arguments& op, std::initializer_list<std::string_view> parameters) {
    const DType input = floatingType(op, {"input"});
    DType result = input;
    for (const std::string_view name : parameters) {
        if (const Tensor& parameter = op.tensor(name); parameter && parameter.dtype() != input) {
            require(parameter.dtype() == DType::Float32 && input < DType::Float32, "{}: the input is {}, but {} is {}",
                    op.schema().name, input, name, parameter.dtype());
            result = DType::Float32;
        }
    }
    return result;
}

NormFormulas::NormFormulas(const Tensor& input, const Tensor& mean, Tensor rstd, Shape dimensions)
    : rstd_(std::move(rstd)), normalized_((input - mean) * rstd_), dimensions_(std::move(dimensions)) {}

Tensor NormFormulas::average(const Tensor& x) const {
    return mean(x, dimensions_, true);
}

Tensor NormFormulas::throughNorm(const Tensor& grad) const {
    return (dimensions_.empty() ? grad : grad - average(grad) - normalized_ * average(grad * normalized_)) * rstd_;
}

void NormFormulas::differentiateBackward(NodeCall& node, const Shape& parameterSizes) const {
    const auto broadcastable = [&](const Tensor& parameter) {
        return parameter ? reshape(parameter, parameterSizes) : Tensor();
    };
    const Tensor grad = node.saved("grad_out");
    const Tensor weight = broadcastable(node.saved("weight"));
    const Tensor& ofInput = node.grad(0);
    const Tensor ofWeight = broadcastable(node.grad(1));
    const Tensor ofBias = broadcastable(node.grad(2));
    const Tensor projected = ofInput ? throughNorm(ofInput) : Tensor();

    if (node.needs("grad_out")) {
        const Tensor total = plus(
            plus(ofInput ? scaled(projected, weight) : Tensor(), ofWeight ? ofWeight * normalized_ : Tensor()), ofBias);
        node.give("grad_out", aten("expand", total, grad.sizes()));
    }
    if (weight && ofInput && node.needs("weight")) {
        node.give("weight", reshape(aten("sum_to_size", grad * projected, parameterSizes), node.sizes("weight")));
    }
    if (!node.needs("input")) {
        return;
    }
    // The input acts through the normalized values, and through the rstd that scales the input's gradient.
    Tensor viaNormalized = ofWeight ? ofWeight * grad : Tensor();
    Tensor viaRstd;
    if (ofInput && !dimensions_.empty()) {
        const Tensor inner = scaled(grad, weight);
        viaNormalized = plus(
            viaNormalized, -rstd_ * (ofInput * average(inner * normalized_) + inner * average(ofInput * normalized_)));
        viaRstd = -rstd_ * normalized_ * average(inner * projected);
    }
    if (viaNormalized) {
        node.give("input", plus(throughNorm(viaNormalized), viaRstd));
    }
}

} // namespace retrograde::nn
