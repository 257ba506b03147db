#include "core/ops/devices/device_ops.h"
#include "core/ops/nn/formulas.h"
#include "core/ops/nn/support.h"
#include "core/ops/support/definition.h"
#include "core/ops/support/reference.h"

namespace retrograde::devices {
namespace {

using namespace nn;
using ops::outputResults;

Shape normalizedDimensions(const Tensor& input, const Value& normalizedShape) {
    return dimensionRange(input.dim() - std::ssize(normalizedShape.shape()), input.dim());
}

/// The result, and the reciprocal of the root mean square.
Tensors rmsNorm(const Arguments& op) {
    const Tensor result = call("rms_norm", op.values());
    const bool isDouble = result.dtype() == DType::Float64;
    const Tensor x = to(op.tensor("input"), isDouble ? DType::Float64 : DType::Float32);
    const double roundoff = isDouble ? 0x1p-52 : 0x1p-23;
    const Tensor square = mean(x * x, normalizedDimensions(x, op["normalized_shape"]), true);
    return {result, aten("rsqrt", square + (op["eps"].isNone() ? roundoff : op["eps"].real()))};
}

void differentiateRmsNorm(NodeCall& node) {
    const Tensor rstd = node.saved("result1");
    const Tensor normalized = node.saved("input") * rstd;
    const Shape dimensions = normalizedDimensions(normalized, node["normalized_shape"]);
    const Tensor grad = to(node.gradOrZeros(0), rstd.dtype());
    if (node.needs("input")) {
        const Tensor ofNormalized = scaled(grad, node.saved("weight"));
        Tensor along = mean(ofNormalized * normalized, dimensions, true);
        if (node.grad(1)) {
            along = along + node.grad(1) * rstd / static_cast<double>(numel(node["normalized_shape"].shape()));
        }
        node.give("input", (ofNormalized - normalized * along) * rstd);
    }
    if (node.needs("weight")) {
        node.give("weight", grad * normalized);
    }
}

} // namespace

void defineRmsNorm(Registry& registry) {
    registry.op("_fused_rms_norm(Tensor input, int[] normalized_shape, Tensor? weight, float? eps)")
        .forward([](OpCall& op) { outputResults(op, rmsNorm); })
        .node("FusedRmsNormBackward0", {"input", "weight"})
        .saves("input")
        .saves("weight")
        .savesOutput("result1", 1)
        .derivative(differentiateRmsNorm)
        .tag(kDeviceOnly)
        .sample(ops::arguments("real(2,3,2), [3,2], real(3,2), 0.001"));
}

} // namespace retrograde::devices
