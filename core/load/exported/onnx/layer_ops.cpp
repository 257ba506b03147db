// Norms, dropout, losses and sampling.
#include "core/load/exported/onnx/lowering.h"
#include "core/ops/support/strides.h"

namespace retrograde::exported::onnx {
namespace {

using ops::operator+;
using ops::operator-;
using ops::operator*;
using ops::operator/;

Tensors batchNorm(Op op) {
    const bool isTraining = op.opset < 14 ? op.node.outputs.size() > 1 : op.attribute("training_mode", 0).boolean();
    const Value epsilon = op.attribute("epsilon", 1e-5);
    if (!isTraining) {
        return {aten("batch_norm", op[0], op[1], op[2], op[3], op[4], false, 0.0, epsilon, false)};
    }
    const Tensor result = aten("batch_norm", op[0], op[1], op[2], kNone, kNone, true, 0.0, epsilon, false);
    Shape axes = ops::allDims(op[0].dim());
    axes.erase(axes.begin() + 1);
    // Unlike PyTorch, ONNX keeps the biased variance, and its momentum is the share of the old statistics.
    const Tensors batch = atenAll("var_mean.correction", aten("detach", op[0]), axes, 0, false);
    const double share = 1 - op.attribute("momentum", 0.9).real();
    const Tensor mean = aten("lerp.Scalar", op[3], batch[1], share);
    return {result, mean, aten("lerp.Scalar", op[4], batch[0], share), batch[1], batch[0]};
}

Tensors layerNorm(Op op) {
    const Tensor x = op[0];
    const Shape sizes(x.sizes().begin() + op.axis(-1), x.sizes().end());
    const auto fitted = [&](const Tensor& parameter) {
        return !parameter || parameter.sizes() == sizes ? parameter : ops::expand(parameter, sizes);
    };
    const Tensor weight = fitted(op[1]);
    return atenAll("native_layer_norm", x, sizes, weight, fitted(op.optional(2)), op.attribute("epsilon", 1e-5));
}

Tensor groupNorm(Op op) {
    // Up to opset 20 the scale and the bias have an element for each group, and later for each channel.
    const auto perChannel = [&](const Tensor& parameter) {
        expect(parameter.numel() > 0, "a scale and a bias");
        return aten("repeat_interleave.self_int", parameter, op[0].size(1) / parameter.numel(), 0);
    };
    const Tensor weight = perChannel(op[1]);
    return aten("group_norm", op[0], op.attribute("num_groups"), weight, perChannel(op[2]),
                op.attribute("epsilon", 1e-5));
}

Tensor rmsNorm(Op op) {
    const Tensor x = op[0];
    const Shape sizes(x.sizes().begin() + op.axis(-1), x.sizes().end());
    return aten("rms_norm", x, sizes, kNone, op.attribute("epsilon", 1e-5)) * op[1];
}

Tensor lpNormalized(Op op) {
    const Tensor norm = aten("linalg_vector_norm", op[0], op.attribute("p", 2), Shape{op.axis(-1)}, true);
    return op[0] / aten("masked_fill.Scalar", norm, ops::eq(norm, 0), 1);
}

Tensor standardized(Op op) {
    const Tensors moments = atenAll("std_mean.correction", op[0], op.attribute("axes", Shape{0, 2, 3}), 0, true);
    const Tensor centred = op[0] - moments[1];
    return centred / (moments[0] + 1e-9);
}

Tensor localResponseNorm(Op op) {
    const Int size = op.attribute("size").integer();
    const Tensor squares = paddedAlong(ops::pow(op[0], 2), 1, (size - 1) / 2, size / 2, 0);
    const Tensor mean = aten("mean.dim", aten("unfold", squares, 1, size, 1), Shape{-1}, false);
    return op[0] / ops::pow(mean * op.attribute("alpha", 1e-4).real() + op.attribute("bias", 1.0).real(),
                            op.attribute("beta", 0.75).real());
}

Tensors dropout(Op op) {
    const bool isTraining = op.number(2, 0).boolean();
    if (op.node.outputs.size() == 1) {
        return {aten("dropout", op[0], op.number(1, 0.5), isTraining)};
    }
    return atenAll("native_dropout", op[0], op.number(1, 0.5), isTraining);
}

Tensor negativeLogLikelihood(Op op, const Tensor& logProbabilities) {
    const Int reduction = op.choice("reduction", {"none", "mean", "sum"}, "mean");
    return aten("nll_loss_nd", logProbabilities, ops::to(op[1], DType::Int64), op.optional(2), reduction,
                op.attribute("ignore_index", Int{INT64_MIN}));
}

Tensors crossEntropy(Op op) {
    const Tensor logProbabilities = aten("log_softmax.int", op[0], 1);
    return {negativeLogLikelihood(op, logProbabilities), logProbabilities};
}

Tensor gridSample(Op op) {
    const Int mode = op.opset < 20 ? op.choice("mode", {"bilinear", "nearest", "bicubic"}, "bilinear")
                                   : op.choice("mode", {"linear", "nearest", "cubic"}, "linear");
    if (op[0].dim() != 4 && (op[0].dim() != 5 || mode == 2)) {
        throw Unsupported("this number of spatial dimensions");
    }
    return aten("grid_sampler", op[0], op[1], mode,
                op.choice("padding_mode", {"zeros", "border", "reflection"}, "zeros"),
                op.attribute("align_corners", 0).boolean());
}

} // namespace

void addLayerOps(Lowerings& table) {
    table.add("BatchNormalization", batchNorm, 3);
    table.add("LayerNormalization", layerNorm);
    table.add("GroupNormalization", groupNorm);
    table.add("InstanceNormalization", [](Op op) {
        return aten("instance_norm", op[0], op[1], op[2], kNone, kNone, true, 0.0, op.attribute("epsilon", 1e-5),
                    false);
    });
    table.add("Dropout", dropout, 1);
    table.add("RMSNormalization", rmsNorm);
    table.add("LpNormalization", lpNormalized);
    table.add("MeanVarianceNormalization", standardized);
    table.add("LRN", localResponseNorm);
    table.add("NegativeLogLikelihoodLoss", [](Op op) { return negativeLogLikelihood(op, op[0]); }, 1);
    table.add("SoftmaxCrossEntropyLoss", crossEntropy, 1);
    table.add("GridSample", gridSample);
    table.add(
        "AffineGrid",
        [](Op op) {
            return aten("affine_grid_generator", op[0], op.integers(1), op.attribute("align_corners", 0).boolean());
        },
        1);
}

} // namespace retrograde::exported::onnx
