#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/support.h"

#include <algorithm>

namespace retrograde::nn {
namespace {

constexpr const char* kOptions =
    "int[] stride, int[] padding, int[] dilation, bool transposed, int[] output_padding, int groups";

/// A transposed convolution is the input gradient of an ordinary one, which `kernel` describes.
struct Convolution {
    RgConvolution kernel{};
    Shape outputSizes;
    DType dtype = DType::Float32;
    bool isTransposed = false;
    bool channelsLast = false;
};

void checkChannels(const Shape& input, const Shape& weight, Int groups, bool isTransposed) {
    require(weight.size() >= 3 && weight.size() <= 5 && input.size() == weight.size(),
            "convolution: an input of shape {} does not have the dimensions of a weight of shape {}", input, weight);
    require(groups > 0 && weight[0] >= groups && weight[0] % groups == 0,
            "convolution: a weight of shape {} cannot be split into {} groups", weight, groups);
    const Int channels = isTransposed ? weight[0] : weight[1] * groups;
    require(input[1] == channels,
            "convolution: a weight of shape {} with groups={} needs {} input channels, but the input {} has {}", weight,
            groups, channels, input, input[1]);
}

Convolution convolutionOf(const OpCall& op) {
    const Shape& input = op.tensor("input").sizes();
    const Shape& weight = op.tensor("weight").sizes();
    const Int groups = op["groups"].integer();
    Convolution conv;
    conv.isTransposed = op["transposed"].boolean();
    checkChannels(input, weight, groups, conv.isTransposed);
    conv.dtype = floatingType(op, {"input", "weight"});
    conv.channelsLast =
        suggestsChannelsLast(op.tensor("input").layout()) || suggestsChannelsLast(op.tensor("weight").layout());
    conv.kernel = {input[0], groups, weight[1], weight[0] / groups, {}};
    conv.outputSizes = {input[0], conv.isTransposed ? weight[1] * groups : weight[0]};

    const Int rank = std::ssize(weight) - 2;
    const Shape stride = perDimension(op, "stride", rank);
    const Shape padding = perDimension(op, "padding", rank);
    const Shape dilation = perDimension(op, "dilation", rank);
    const Shape extra = conv.isTransposed ? perDimension(op, "output_padding", rank) : Shape(rank, 0);
    std::fill_n(conv.kernel.axes, 3, RgAxis{1, 1, 1, 1, 0, 1});
    for (Int d = 0; d < rank; ++d) {
        require(stride[d] > 0 && dilation[d] > 0 && padding[d] >= 0 && weight[d + 2] > 0 &&
                    std::max({stride[d], dilation[d], padding[d]}) <= INT32_MAX,
                "convolution: stride {}, padding {} or dilation {} is out of range for a weight of shape {}", stride,
                padding, dilation, weight);
        require(extra[d] >= 0 && extra[d] < std::max(stride[d], dilation[d]),
                "convolution: output_padding {} must be smaller than the stride or the dilation", extra);
        const Int size = input[d + 2];
        const Int reach = dilation[d] * (weight[d + 2] - 1) + 1 - 2 * padding[d];
        const Int output =
            conv.isTransposed ? (size - 1) * stride[d] + reach + extra[d] : (size - reach) / stride[d] + 1;
        require(conv.isTransposed ? output > 0 : size >= reach,
                "convolution: an input of shape {} with padding {} is too small for a weight of shape {}", input,
                padding, weight);
        conv.outputSizes.push_back(output);
        conv.kernel.axes[3 - rank + d] = {conv.isTransposed ? output : size,
                                          conv.isTransposed ? size : output,
                                          weight[d + 2],
                                          stride[d],
                                          padding[d],
                                          dilation[d]};
    }
    return conv;
}

Int planeSize(const Shape& sizes) {
    return numel(trailing(sizes, std::ssize(sizes) - 2));
}

void convolve(OpCall& op) {
    const Convolution conv = convolutionOf(op);
    const Tensor& bias = op.tensor("bias");
    const Int channels = conv.outputSizes[1];
    if (bias) {
        commonType(op, {"input", "bias"});
        require(bias.sizes() == Shape{channels}, "convolution: {} output channels do not fit a bias of shape {}",
                channels, bias.sizes());
    }
    const Array result = fresh(op, conv.outputSizes, conv.dtype);
    if (op.hasValues()) {
        const RgType type = kernelType(conv.dtype);
        const auto kernel = conv.isTransposed ? rg_convolution_grad_input : rg_convolution;
        kernel(type, &conv.kernel, address(op.array("input").packed()), address(op.array("weight").packed()),
               address(result));
        const std::vector<double> shifts = bias ? bias.array().toDoubles() : std::vector<double>();
        const Int plane = planeSize(conv.outputSizes);
        for (Int i = 0; bias && i < conv.outputSizes[0] * channels; ++i) {
            rg_normalize(type, address(result, i * plane), 0, 1, shifts[i % channels], address(result, i * plane),
                         plane);
        }
    }
    setImageOutput(op, result, conv.channelsLast);
}

Array sumOverChannels(const Array& grad) {
    const Int plane = planeSize(grad.sizes);
    std::vector<double> sums(grad.sizes[1]);
    for (Int i = 0; i < grad.sizes[0] * grad.sizes[1]; ++i) {
        sums[i % grad.sizes[1]] += sumOf(grad, i * plane, plane);
    }
    return Array::fromDoubles({grad.sizes[1]}, grad.dtype, sums);
}

void convolveBackward(OpCall& op) {
    const Convolution conv = convolutionOf(op);
    const Shape mask = perDimension(op, "output_mask", 3);
    require(op.tensor("grad_output").sizes() == conv.outputSizes, "convolution_backward needs a gradient of shape {}",
            conv.outputSizes);
    const RgType type = kernelType(conv.dtype);
    const Array grad = op.array("grad_output").packed(conv.dtype);
    const auto produce = [&](bool wanted, const Shape& sizes, const auto& compute) {
        if (!wanted) {
            op.noOutput();
            return;
        }
        const Array result = fresh(op, sizes, conv.dtype);
        if (op.hasValues()) {
            compute(result);
        }
        setImageOutput(op, result, conv.channelsLast && sizes.size() > 1);
    };
    produce(mask[0], op.tensor("input").sizes(), [&](const Array& result) {
        const auto kernel = conv.isTransposed ? rg_convolution : rg_convolution_grad_input;
        kernel(type, &conv.kernel, address(grad), address(op.array("weight").packed()), address(result));
    });
    produce(mask[1], op.tensor("weight").sizes(), [&](const Array& result) {
        const Array input = op.array("input").packed();
        rg_convolution_grad_weight(type, &conv.kernel, address(conv.isTransposed ? input : grad),
                                   address(conv.isTransposed ? grad : input), address(result));
    });
    produce(mask[2], {conv.outputSizes[1]}, [&](const Array& result) { copyInto(result, sumOverChannels(grad)); });
}

Values withOptions(Values arguments, const NodeCall& node) {
    static const std::vector<std::string> names = parameterNames(kOptions);
    return withArguments(std::move(arguments), node, names);
}

Tensors gradientsOf(const NodeCall& node, Values tensors, const Shape& mask) {
    Values arguments = withOptions(std::move(tensors), node);
    arguments.emplace_back(mask);
    return callAll("convolution_backward", std::move(arguments));
}

/// The backward is linear in each of its arguments, so its derivative is more convolutions.
void differentiateConvolutionBackward(NodeCall& node) {
    const Tensor grad = node.saved("grad_output");
    const Tensor input = node.saved("input");
    const Tensor weight = node.saved("weight");
    const Tensor& ofInput = node.grad(0);
    const Tensor& ofWeight = node.grad(1);
    if (node.needs("grad_output")) {
        Tensor total = ofInput ? call("convolution", withOptions({ofInput, weight, std::nullopt}, node)) : Tensor();
        if (ofWeight) {
            total = plus(total, call("convolution", withOptions({input, ofWeight, std::nullopt}, node)));
        }
        if (const Tensor& ofBias = node.grad(2)) {
            const Tensor perChannel = reshape(ofBias, joined({ofBias.numel()}, Shape(grad.dim() - 2, 1)));
            total = plus(total, aten("expand", perChannel, grad.sizes()));
        }
        node.give("grad_output", total);
    }
    if (ofInput && node.needs("weight")) {
        node.give("weight", gradientsOf(node, {grad, ofInput, weight, std::nullopt}, {0, 1, 0})[1]);
    }
    if (ofWeight && node.needs("input")) {
        node.give("input", gradientsOf(node, {grad, input, ofWeight, std::nullopt}, {1, 0, 0})[0]);
    }
}

/// Splits "same" padding into the part that the convolution adds and an uneven rest, which is added here.
Shape padToSame(const Arguments& op, Int rank, Tensor& input) {
    const Shape& weight = op.tensor("weight").sizes();
    require(std::ssize(weight) == rank + 2, "{} needs a {}-D weight, but got shape {}", op.schema().name, rank + 2,
            weight);
    require(perDimension(op, "stride", rank) == Shape(rank, 1), "padding='same' needs a stride of 1");
    Shape padding = perDimension(op, "dilation", rank);
    Shape rest(2 * rank, 0);
    for (Int d = 0; d < rank; ++d) {
        const Int total = padding[d] * (weight[d + 2] - 1);
        padding[d] = total / 2;
        rest[2 * (rank - d) - 1] = total % 2;
    }
    if (rest != Shape(2 * rank, 0)) {
        input = aten("constant_pad_nd", input, rest);
    }
    return padding;
}

Tensor convolutionLayer(const Arguments& op, Int rank, bool isTransposed) {
    Tensor input = op.tensor("input");
    require(input.dim() == rank + 1 || input.dim() == rank + 2, "{} needs a {}-D or {}-D input, but got shape {}",
            op.schema().name, rank + 1, rank + 2, input.sizes());
    const bool isBatched = input.dim() == rank + 2;
    if (!isBatched) {
        input = unsqueeze(input, 0);
    }
    Value padding = op["padding"];
    if (padding.is<std::string>()) {
        const std::string mode = padding.string();
        require(mode == "same" || mode == "valid", "padding must be 'same' or 'valid', but is '{}'", mode);
        padding = mode == "same" ? padToSame(op, rank, input) : Shape(rank, 0);
    }
    const Value extra = isTransposed ? op["output_padding"] : Value(Shape(rank, 0));
    const Tensor result = call("convolution", {input, op["weight"], op["bias"], op["stride"], padding, op["dilation"],
                                               isTransposed, extra, op["groups"]});
    return isBatched ? result : squeeze(result, 0);
}

void defineLayers(Registry& registry, Int rank) {
    const std::string common = fmt::format("Tensor input, Tensor weight, Tensor? bias=None, int[{}] stride=1", rank);
    const auto ordinary = [rank](const Arguments& op) { return convolutionLayer(op, rank, false); };
    registry.op(fmt::format("conv{0}d({1}, int[{0}] padding=0, int[{0}] dilation=1, int groups=1)", rank, common))
        .composite(ordinary);
    registry
        .op(fmt::format("conv{0}d.padding({1}, str padding='valid', int[{0}] dilation=1, int groups=1)", rank, common))
        .composite(ordinary);
    registry
        .op(fmt::format("conv_transpose{0}d{2}({1}, int[{0}] padding=0, int[{0}] output_padding=0, int groups=1, "
                        "int[{0}] dilation=1)",
                        rank, common, rank == 1 ? "" : ".input"))
        .composite([rank](const Arguments& op) { return convolutionLayer(op, rank, true); });
}

} // namespace

void defineConvolutions(Registry& registry) {
    registry.op(fmt::format("convolution(Tensor input, Tensor weight, Tensor? bias, {})", kOptions))
        .forward(convolve)
        .node("ConvolutionBackward0", {"input", "weight", "bias"})
        .saves("input")
        .saves("weight")
        .derivative([](NodeCall& node) {
            const Value biasSizes = node.has("bias") ? node.sizes("bias") : Shape{0};
            giveAll(node, {"input", "weight", "bias"},
                    gradientsOf(node, {node.grad(), node.saved("input"), node.saved("weight"), biasSizes},
                                outputMask(node, {"input", "weight", "bias"})));
        })
        .heavy(Arithmetic::Convolution)
        .spelled(kFunction)
        .sample([](Sampler& s) -> Values {
            return {s.tensor({2, 2, 4, 3}),
                    s.tensor({4, 1, 2, 2}),
                    s.tensor({4}),
                    Shape{2, 1},
                    Shape{1, 0},
                    Shape{1, 2},
                    false,
                    Shape{0, 0},
                    2};
        })
        .sample([](Sampler& s) -> Values {
            return {s.tensor({2, 2, 3}),
                    s.tensor({2, 3, 2}),
                    s.tensor({3}),
                    Shape{2},
                    Shape{1},
                    Shape{1},
                    true,
                    Shape{1},
                    1};
        });

    registry
        .op(fmt::format("convolution_backward(Tensor grad_output, Tensor input, Tensor weight, int[]? bias_sizes, {}, "
                        "bool[3] output_mask)",
                        kOptions))
        .forward(convolveBackward)
        .node("ConvolutionBackwardBackward0", {"grad_output", "input", "weight"})
        .saves("grad_output")
        .saves("input")
        .saves("weight")
        .derivative(differentiateConvolutionBackward)
        .tag(kHeavy)
        .sample([](Sampler& s) -> Values {
            return {s.tensor({2, 3, 3}),
                    s.tensor({2, 2, 4}),
                    s.tensor({3, 2, 2}),
                    Shape{3},
                    Shape{1},
                    Shape{0},
                    Shape{1},
                    false,
                    Shape{0},
                    1,
                    Shape{1, 1, 1}};
        });

    for (Int rank = 1; rank <= 3; ++rank) {
        defineLayers(registry, rank);
    }
}

} // namespace retrograde::nn
