// Convolution, pooling, norms and resizing.
#include "core/load/exported/onnx/lowering.h"
#include "core/ops/support/strides.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace retrograde::exported::onnx {
namespace {

Shape spatial(const Shape& sizes) {
    expect(sizes.size() >= 3 && sizes.size() <= 5, "one to three spatial dimensions");
    return {sizes.begin() + 2, sizes.end()};
}

/// The attributes that convolution and pooling share.
struct Window {
    Window(Op op, Shape kernelSizes) : kernel(std::move(kernelSizes)), rank(kernel.size()) {
        strides = op.attribute("strides", Shape(rank, 1)).shape();
        dilations = op.attribute("dilations", Shape(rank, 1)).shape();
        pads = op.attribute("pads", Shape(2 * rank, 0)).shape();
        const Shape input = spatial(op[0].sizes());
        expect(input.size() == rank && strides.size() == rank && dilations.size() == rank && pads.size() == 2 * rank,
               "a kernel, strides and pads for each spatial dimension");
        const std::string mode = op.attribute("auto_pad", "NOTSET").string();
        for (std::size_t d = 0; d < rank && mode.starts_with("SAME"); ++d) {
            expect(strides[d] > 0, "positive strides");
            const Int lastStart = (input[d] - 1) / strides[d] * strides[d];
            const Int total = std::max<Int>(numel({dilations[d], kernel[d] - 1}) + 1 + lastStart - input[d], 0);
            pads[d] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
            pads[rank + d] = total - pads[d];
        }
    }

    Shape before() const { return {pads.begin(), pads.begin() + std::ssize(kernel)}; }
    bool isEven() const {
        return std::equal(pads.begin(), pads.begin() + std::ssize(kernel), pads.begin() + std::ssize(kernel));
    }

    /// Applies the pads, times `sign`, as an op of their own: ATen's layers pad both sides alike.
    Tensor padded(const Tensor& x, double value, Int sign = 1) const {
        Shape lastFirst;
        for (std::size_t d = rank; d-- > 0;) {
            lastFirst.insert(lastFirst.end(), {sign * pads[d], sign * pads[rank + d]});
        }
        return aten("constant_pad_nd", x, lastFirst, value);
    }

    /// What is left for the layer to pad.
    Shape padding() const { return isEven() ? before() : Shape(rank, 0); }

    Shape kernel;
    std::size_t rank;
    Shape strides;
    Shape dilations;
    Shape pads;
};

Tensor convolution(Op op) {
    const Window window(op, spatial(op[1].sizes()));
    return aten("convolution", window.isEven() ? op[0] : window.padded(op[0], 0), op[1], op.optional(2), window.strides,
                window.padding(), window.dilations, false, Shape(window.rank, 0), op.attribute("group", 1));
}

Tensor transposedConvolution(Op op) {
    if (!op.attribute("output_shape").isNone() || op.attribute("auto_pad", "").string().starts_with("SAME")) {
        throw Unsupported("output_shape or auto_pad");
    }
    const Window window(op, spatial(op[1].sizes()));
    const Tensor result =
        aten("convolution", op[0], op[1], op.optional(2), window.strides, window.padding(), window.dilations, true,
             op.attribute("output_padding", Shape(window.rank, 0)), op.attribute("group", 1));
    return window.isEven() ? result : window.padded(result, 0, -1);
}

Tensor maxPool(Op op) {
    if (op.node.outputs.size() > 1 && !op.node.outputs[1].empty()) {
        throw Unsupported("the output of indices");
    }
    const Window window(op, op.attribute("kernel_shape").shape());
    return aten(fmt::format("max_pool{}d", window.rank), window.isEven() ? op[0] : window.padded(op[0], -INFINITY),
                window.kernel, window.strides, window.padding(), window.dilations,
                op.attribute("ceil_mode", 0).boolean());
}

Tensor averagePool(Op op) {
    const Window window(op, op.attribute("kernel_shape").shape());
    if (window.dilations != Shape(window.rank, 1)) {
        throw Unsupported("dilations");
    }
    const bool countsPadding = op.attribute("count_include_pad", 0).boolean();
    const auto pool = [&](const Tensor& x) {
        return aten(fmt::format("avg_pool{}d", window.rank), window.isEven() ? x : window.padded(x, 0), window.kernel,
                    window.strides, window.padding(), op.attribute("ceil_mode", 0).boolean(), countsPadding);
    };
    const Tensor result = pool(op[0]);
    return window.isEven() || countsPadding ? result : aten("div.Tensor", result, pool(aten("ones_like", op[0])));
}

Shape spatialAxes(const Tensor& x) {
    return spatial(ops::allDims(x.dim()));
}

Tensors batchNorm(Op op) {
    const bool isTraining = op.opset < 14 ? op.node.outputs.size() > 1 : op.attribute("training_mode", 0).boolean();
    const Tensor mean = isTraining ? aten("clone", op[3]) : op[3];
    const Tensor variance = isTraining ? aten("clone", op[4]) : op[4];
    // ONNX's momentum is the share of the old statistics, and PyTorch's that of the new.
    const Tensor result = aten("batch_norm", op[0], op[1], op[2], mean, variance, isTraining,
                               1 - op.attribute("momentum", 0.9).real(), op.attribute("epsilon", 1e-5), false);
    return {result, mean, variance};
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
    // Up to opset 20, the scale and the bias have one element for each group.
    const auto perChannel = [&](const Tensor& parameter) {
        expect(parameter.numel() > 0, "a scale and a bias");
        return aten("repeat_interleave.self_int", parameter, op[0].size(1) / parameter.numel(), 0);
    };
    const Tensor weight = perChannel(op[1]);
    return aten("group_norm", op[0], op.attribute("num_groups"), weight, perChannel(op[2]),
                op.attribute("epsilon", 1e-5));
}

Tensors dropout(Op op) {
    const bool isTraining = op.number(2, 0).boolean();
    if (op.node.outputs.size() == 1) {
        return {aten("dropout", op[0], op.number(1, 0.5), isTraining)};
    }
    return atenAll("native_dropout", op[0], op.number(1, 0.5), isTraining);
}

/// The ATen op for a mode of Resize, without its ".vec".
std::string upsamplingOf(Op op, const std::string& coordinates, std::size_t rank) {
    const std::string mode = op.attribute("mode", "nearest").string();
    const std::string rounding = op.attribute("nearest_mode", "round_prefer_floor").string();
    const bool isCentred = coordinates == "half_pixel" || coordinates == "pytorch_half_pixel";
    if (mode == "nearest" && coordinates == "asymmetric" && rounding == "floor") {
        return fmt::format("upsample_nearest{}d", rank);
    }
    if (mode == "nearest" && isCentred && rounding.starts_with("round")) {
        return fmt::format("_upsample_nearest_exact{}d", rank);
    }
    const bool isPlain = !op.attribute("antialias", 0).boolean() && !op.attribute("exclude_outside", 0).boolean();
    if (isPlain && (isCentred || coordinates == "align_corners")) {
        constexpr const char* kLinear[] = {"upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"};
        if (mode == "linear") {
            return kLinear[rank - 1];
        }
        if (mode == "cubic" && rank == 2 && op.attribute("cubic_coeff_a", -0.75).real() == -0.75) {
            return "upsample_bicubic2d";
        }
    }
    throw Unsupported(fmt::format("mode '{}' with coordinates '{}' and these options", mode, coordinates));
}

Tensor resize(Op op) {
    const Tensor x = op[0];
    const bool bySize = op.has(3) && op.values(3).numel() > 0;
    const std::vector<double> given = op.values(bySize ? 3 : 2).toDoubles();
    const Shape axes = ops::wrapDims(op.attribute("axes", ops::allDims(x.dim())).shape(), x.dim());
    const std::size_t rank = spatial(x.sizes()).size();
    expect(given.size() == axes.size(), "a size or scale for each axis");
    Shape sizes = spatial(x.sizes());
    Value::Reals scales(rank, 1);
    for (std::size_t i = 0; i < axes.size(); ++i) {
        if (axes[i] >= 2) {
            sizes[axes[i] - 2] = Value(given[i]).integer();
            scales[axes[i] - 2] = given[i];
        } else if (given[i] != static_cast<double>(bySize ? x.size(axes[i]) : 1)) {
            throw Unsupported("resizing the batch or the channels");
        }
    }
    const std::string coordinates = op.attribute("coordinate_transformation_mode", "half_pixel").string();
    const std::string name = upsamplingOf(op, coordinates, rank);
    Values arguments{x, bySize ? Value(sizes) : Value(), bySize ? Value() : Value(scales)};
    if (name.find("nearest") == std::string::npos) {
        arguments.insert(arguments.begin() + 2, coordinates == "align_corners");
    }
    return call(name + ".vec", std::move(arguments));
}

} // namespace

void addLayerOps(Lowerings& table) {
    table.add("Conv", convolution);
    table.add("ConvTranspose", transposedConvolution);
    table.add("MaxPool", maxPool);
    table.add("AveragePool", averagePool);
    table.add("GlobalAveragePool", [](Op op) { return aten("mean.dim", op[0], spatialAxes(op[0]), true); });
    table.add("GlobalMaxPool", [](Op op) { return aten("amax", op[0], spatialAxes(op[0]), true); });
    table.add("BatchNormalization", batchNorm, 3);
    table.add("LayerNormalization", layerNorm);
    table.add("GroupNormalization", groupNorm);
    table.add("InstanceNormalization", [](Op op) {
        return aten("instance_norm", op[0], op[1], op[2], kNone, kNone, true, 0.0, op.attribute("epsilon", 1e-5),
                    false);
    });
    table.add("Dropout", dropout, 1);
    table.add("Resize", resize, 1);
}

} // namespace retrograde::exported::onnx
