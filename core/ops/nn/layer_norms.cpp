// The norms whose statistics belong to one sample: layer, group and RMS norm.
#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/normalization.h"

#include <cmath>

namespace retrograde::nn {
namespace {

/// Checks `normalized_shape` against the input and the parameters, and returns the shape of the statistics.
Shape statisticsSizes(const Arguments& op, std::initializer_list<std::string_view> parameters) {
    const Shape& sizes = op.tensor("input").sizes();
    const Shape normalized = op["normalized_shape"].shape();
    const Int rank = std::ssize(normalized);
    require(rank > 0 && rank <= std::ssize(sizes) && trailing(sizes, rank) == normalized,
            "{}: an input of shape {} does not end in normalized_shape {}", op.schema().name, sizes, normalized);
    for (const std::string_view name : parameters) {
        if (const Tensor& parameter = op.tensor(name)) {
            require(parameter.sizes() == normalized, "{}: {} has shape {}, but normalized_shape is {}",
                    op.schema().name, name, parameter.sizes(), normalized);
        }
    }
    return joined(leading(sizes, std::ssize(sizes) - rank), Shape(rank, 1));
}

/// The type that the kernels compute in for an input of this type.
DType workingType(DType dtype) {
    return dtype == DType::Float64 ? dtype : DType::Float32;
}

void layerNorm(OpCall& op) {
    const Tensor& input = op.tensor("input");
    const Shape sizes = statisticsSizes(op, {"weight", "bias"});
    const DType statistics = parameterType(op, {"weight", "bias"});
    const Array result = op.output(input.sizes(), input.dtype());
    const Array mean = op.output(sizes, statistics);
    const Array rstd = op.output(sizes, statistics);
    if (op.hasValues()) {
        const Shape row = op["normalized_shape"].shape();
        rg_layer_norm(kernelType(statistics), address(input.array().packed()),
                      address(packedOr(op.tensor("weight"), row, statistics, 1)),
                      address(packedOr(op.tensor("bias"), row, statistics, 0)), op["eps"].real(), address(result),
                      address(mean), address(rstd), numel(sizes), numel(row));
    }
}

void layerNormBackward(OpCall& op) {
    const Tensor& input = op.tensor("input");
    const Int rows = numel(statisticsSizes(op, {"weight", "bias"}));
    const Shape row = op["normalized_shape"].shape();
    const DType statistics = parameterType(op, {"weight", "bias"});
    require(op.tensor("grad_out").sizes() == input.sizes() && op.tensor("mean").numel() == rows &&
                op.tensor("rstd").numel() == rows,
            "native_layer_norm_backward: the gradient or the statistics do not fit an input of shape {}",
            input.sizes());
    const Shape mask = perDimension(op, "output_mask", 3);
    std::array<void*, 3> results{};
    for (std::size_t i = 0; i < 3; ++i) {
        if (!mask[i]) {
            op.noOutput();
            continue;
        }
        const Array result = i == 0 ? op.output(input.sizes(), input.dtype()) : op.output(row, statistics);
        results[i] = op.hasValues() ? address(result) : nullptr;
    }
    if (op.hasValues()) {
        const DType working = workingType(statistics);
        const auto packed = [&](const char* name) { return op.array(name).packed(working); };
        rg_layer_norm_grad(kernelType(working), address(packed("grad_out")), address(packed("input")),
                           address(packed("mean")), address(packed("rstd")),
                           address(packedOr(op.tensor("weight"), row, working, 1)), results[0], results[1], results[2],
                           rows, numel(row));
    }
}

void defineLayerNorm(Registry& registry) {
    registry
        .op("layer_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
            "bool cudnn_enable=True)")
        .composite([](const Arguments& op) {
            return call("native_layer_norm", {op.values().begin(), op.values().end() - 1});
        });

    registry.op("native_layer_norm(Tensor input, int[] normalized_shape, Tensor? weight, Tensor? bias, float eps)")
        .forward(layerNorm)
        .node("NativeLayerNormBackward0", {"input", "weight", "bias"})
        .differentiableOutputs(1)
        .saves("bias")
        .saves("input")
        .saves("weight")
        .savesOutput("result1", 1)
        .savesOutput("result2", 2)
        .derivative([](NodeCall& node) {
            giveAll(node, {"input", "weight", "bias"},
                    callAll("native_layer_norm_backward",
                            {node.grad(), node.saved("input"), node["normalized_shape"], node.saved("result1"),
                             node.saved("result2"), node.saved("weight"), node.saved("bias"),
                             outputMask(node, {"input", "weight", "bias"})}));
        })
        .spelled(kFunction)
        .sample([](Sampler& s) -> Values {
            return {s.tensor({2, 2, 3}), Shape{2, 3}, s.tensor({2, 3}), s.tensor({2, 3}), 1e-3};
        });

    registry
        .op("native_layer_norm_backward(Tensor grad_out, Tensor input, int[] normalized_shape, Tensor mean, Tensor "
            "rstd, "
            "Tensor? weight, Tensor? bias, bool[3] output_mask)")
        .forward(layerNormBackward)
        .node("NativeLayerNormBackwardBackward0", {"grad_out", "input", "mean", "rstd", "weight", "bias"})
        .saves("grad_out")
        .saves("input")
        .saves("mean")
        .saves("rstd")
        .saves("weight")
        .derivative([](NodeCall& node) {
            const Shape row = node["normalized_shape"].shape();
            NormFormulas(node.saved("input"), node.saved("mean"), node.saved("rstd"),
                         dimensionRange(-std::ssize(row), 0))
                .differentiateBackward(node, row);
        });
}

/// A packed input as samples x groups x channels of a group x plane.
struct Groups {
    explicit Groups(const Arguments& op)
        : samples(op["N"].integer()), channels(op["C"].integer()), plane(op["HxW"].integer()),
          groups(op["group"].integer()) {
        const Tensor& input = op.tensor("input");
        require(groups > 0 && channels % groups == 0 && numel({samples, channels, plane}) == input.numel(),
                "group norm cannot split the channels of shape {} into {} groups", input.sizes(), groups);
        const Tensor& weight = op.tensor("weight");
        require(!weight || weight.numel() == channels, "group norm: the weight does not fit {} channels", channels);
    }

    Int width() const { return channels / groups; }
    Int size() const { return width() * plane; }

    Int samples;
    Int channels;
    Int plane;
    Int groups;
};

void groupNorm(OpCall& op) {
    const Groups shape(op);
    const Tensor& input = op.tensor("input");
    require(!op.tensor("bias") || op.tensor("bias").numel() == shape.channels,
            "group norm: the bias does not fit {} channels", shape.channels);
    const DType statistics = parameterType(op, {"weight", "bias"});
    const Array result = fresh(op, input.sizes(), input.dtype());
    const Array means = fresh(op, {shape.samples, shape.groups}, DType::Float64);
    const Array rstds = fresh(op, means.sizes, DType::Float64);
    if (op.hasValues()) {
        const Array x = input.array().packed();
        const RgType type = kernelType(x.dtype);
        const Array weight = packedOr(op.tensor("weight"), {shape.channels}, DType::Float64, 1);
        const Array bias = packedOr(op.tensor("bias"), {shape.channels}, DType::Float64, 0);
        const double eps = op["eps"].real();
        const auto count = static_cast<double>(shape.size());
        parallelFor(means.numel(), grainFor(shape.size()), [&](Int begin, Int end) {
            for (Int group = begin; group < end; ++group) {
                const double mean = sumOf(x, group * shape.size(), shape.size()) / count;
                const double deviation =
                    rg_squared_deviation(type, address(x, group * shape.size()), mean, shape.size());
                const double rstd = 1 / std::sqrt(deviation / count + eps);
                for (Int plane = group * shape.width(); plane < (group + 1) * shape.width(); ++plane) {
                    const Int c = plane % shape.channels;
                    rg_normalize(type, address(x, plane * shape.plane), mean, rstd * weight.data<double>()[c],
                                 bias.data<double>()[c], address(result, plane * shape.plane), shape.plane);
                }
                means.mutableData<double>()[group] = mean;
                rstds.mutableData<double>()[group] = rstd;
            }
        });
    }
    setImageOutput(op, result, suggestsChannelsLast(input.layout()));
    op.setOutput(means.packed(statistics));
    op.setOutput(rstds.packed(statistics));
}

void computeGroupNormGradients(const OpCall& op, const Groups& shape, const std::array<Array, 3>& results) {
    const Array x = op.array("input").packed();
    const Array grad = op.array("grad_out").packed(x.dtype);
    const RgType type = kernelType(x.dtype);
    const std::vector<double> weight = packedOr(op.tensor("weight"), {shape.channels}, DType::Float64, 1).toDoubles();
    const std::vector<double> means = op.array("mean").toDoubles();
    const std::vector<double> rstds = op.array("rstd").toDoubles();
    fill(results[1], 0);
    fill(results[2], 0);
    for (Int group = 0; group < std::ssize(means); ++group) {
        const double rstd = rstds[group];
        const double share = -rstd / static_cast<double>(shape.size());
        double scale = 0;
        double shift = 0;
        for (Int plane = group * shape.width(); plane < (group + 1) * shape.width(); ++plane) {
            const Int at = plane * shape.plane;
            const Int c = plane % shape.channels;
            const double ofWeight =
                rg_centered_dot(type, address(grad, at), address(x, at), means[group], shape.plane) * rstd;
            const double ofBias = sumOf(grad, at, shape.plane);
            results[1].mutableData<double>()[c] += ofWeight;
            results[2].mutableData<double>()[c] += ofBias;
            scale += share * weight[c] * ofWeight * rstd;
            shift += share * weight[c] * ofBias;
        }
        for (Int plane = group * shape.width(); plane < (group + 1) * shape.width(); ++plane) {
            const Int at = plane * shape.plane;
            rg_normalize_grad(type, address(grad, at), rstd * weight[plane % shape.channels], address(x, at),
                              means[group], scale, shift, address(results[0], at), shape.plane);
        }
    }
}

void groupNormBackward(OpCall& op) {
    const Groups shape(op);
    const Tensor& input = op.tensor("input");
    const Int groups = shape.samples * shape.groups;
    require(op.tensor("grad_out").numel() == input.numel() && op.tensor("mean").numel() == groups &&
                op.tensor("rstd").numel() == groups,
            "native_group_norm_backward: the gradient or the statistics do not fit an input of shape {}",
            input.sizes());
    const DType statistics = parameterType(op, {"weight"});
    const std::array results{fresh(op, input.sizes(), input.dtype()), fresh(op, {shape.channels}, DType::Float64),
                             fresh(op, {shape.channels}, DType::Float64)};
    if (op.hasValues()) {
        computeGroupNormGradients(op, shape, results);
    }
    const Shape mask = perDimension(op, "output_mask", 3);
    mask[0] ? setImageOutput(op, results[0], suggestsChannelsLast(input.layout())) : op.noOutput();
    for (std::size_t i = 1; i < 3; ++i) {
        mask[i] ? op.setOutput(results[i].packed(statistics)) : op.noOutput();
    }
}

/// Group norm's statistics are differentiable outputs, so this formula is right to every order.
Tensors groupNormGradientsInOps(const NodeCall& node) {
    const Tensor input = node.saved("input");
    const Int groups = node["group"].integer();
    const Shape sizes{node["N"].integer(), groups, node["C"].integer() / groups, node["HxW"].integer()};
    const auto perGroup = [&](const Tensor& x) { return reshape(x, {sizes[0], groups, 1, 1}); };
    const Tensor rstd = perGroup(node.saved("result2"));
    const NormFormulas norm(reshape(input, sizes), perGroup(node.saved("result1")), rstd, {2, 3});
    const Tensor grad = reshape(node.gradOrZeros(0), sizes);
    const Tensor weight = node.saved("weight");

    Tensor ofInput = norm.throughNorm(weight ? grad * reshape(weight, {groups, sizes[2], 1}) : grad);
    const auto count = static_cast<double>(sizes[2] * sizes[3]);
    if (node.grad(1)) {
        ofInput = ofInput + perGroup(node.grad(1)) / count;
    }
    if (node.grad(2)) {
        ofInput = ofInput - perGroup(node.grad(2)) * rstd * rstd * norm.normalized() / count;
    }
    const auto perChannel = [&](const char* name, const Tensor& x) {
        return node.has(name) && node.needs(name) ? reshape(sum(x, {0, 3}), node.sizes(name)) : Tensor();
    };
    return {reshape(ofInput, input.sizes()), perChannel("weight", grad * norm.normalized()), perChannel("bias", grad)};
}

void defineGroupNorm(Registry& registry) {
    registry
        .op("group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
            "bool cudnn_enabled=True)")
        .composite([](const Arguments& op) {
            const Tensor& input = op.tensor("input");
            require(input.dim() >= 2, "group norm needs a batch and a channel dimension, but got shape {}",
                    input.sizes());
            return call("native_group_norm",
                        {suggestsChannelsLast(input.layout()) ? input : contiguous(input), op["weight"], op["bias"],
                         input.size(0), input.size(1), numel(trailing(input.sizes(), input.dim() - 2)),
                         op["num_groups"], op["eps"]});
        });

    registry
        .op("native_group_norm(Tensor input, Tensor? weight, Tensor? bias, int N, int C, int HxW, int group, float "
            "eps)")
        .forward(groupNorm)
        .node("NativeGroupNormBackward0", {"input", "weight", "bias"})
        .saves("input")
        .saves("weight")
        .savesOutput("result1", 1)
        .savesOutput("result2", 2)
        .derivative([](NodeCall& node) {
            const bool inOps = isGradEnabled() || node.grad(1) || node.grad(2);
            giveAll(node, {"input", "weight", "bias"},
                    inOps ? groupNormGradientsInOps(node)
                          : callAll("native_group_norm_backward",
                                    {node.grad(), node.saved("input"), node.saved("result1"), node.saved("result2"),
                                     node.saved("weight"), node["N"], node["C"], node["HxW"], node["group"],
                                     outputMask(node, {"input", "weight", "bias"})}));
        })
        .spelled(kFunction)
        .sample(
            [](Sampler& s) -> Values { return {s.tensor({2, 4, 2}), s.tensor({4}), s.tensor({4}), 2, 4, 2, 2, 1e-3}; });

    registry
        .op("native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, Tensor? weight, int "
            "N, "
            "int C, int HxW, int group, bool[3] output_mask)")
        .forward(groupNormBackward)
        .node("NotImplemented", {"grad_out", "input", "mean", "rstd", "weight"});
}

Tensor rmsNorm(const Arguments& op) {
    statisticsSizes(op, {"weight"});
    const DType dtype = floatingType(op, {"input"});
    const Tensor x = to(op.tensor("input"), workingType(dtype));
    const double roundoff = dtype == DType::Float64 ? 0x1p-52 : 0x1p-23;
    const Shape dimensions = dimensionRange(x.dim() - std::ssize(op["normalized_shape"].shape()), x.dim());
    const Tensor square = mean(aten("pow.Tensor_Scalar", x, 2), dimensions, true);
    const Tensor rstd = aten("rsqrt", aten("add_.Scalar", square, op["eps"].isNone() ? roundoff : op["eps"].real()));
    return to(contiguous(scaled(x * rstd, op.tensor("weight"))), dtype);
}

} // namespace

void defineLayerNorms(Registry& registry) {
    defineLayerNorm(registry);
    defineGroupNorm(registry);
    registry.op("rms_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, float? eps=None)")
        .composite(rmsNorm);
}

} // namespace retrograde::nn
