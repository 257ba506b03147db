#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/normalization.h"
#include "core/ops/support/reference.h"

#include <cmath>

namespace retrograde::nn {
namespace {

using Doubles = std::vector<double>;

/// A packed input as samples x channels x plane.
struct Planes {
    explicit Planes(const Shape& sizes) {
        require(sizes.size() >= 2, "batch norm needs a batch and a channel dimension, but got shape {}", sizes);
        samples = sizes[0];
        channels = sizes[1];
        size = numel(trailing(sizes, std::ssize(sizes) - 2));
    }

    double perChannel() const { return static_cast<double>(samples * size); }

    template <class Visit>
    void forEachChannel(Visit visit) const {
        parallelFor(channels, grainFor(samples * size), [&](Int begin, Int end) {
            for (Int channel = begin; channel < end; ++channel) {
                visit(channel);
            }
        });
    }

    /// Visits the offset of each plane of a channel.
    template <class Visit>
    void forEachPlane(Int channel, Visit visit) const {
        for (Int sample = 0; sample < samples; ++sample) {
            visit((sample * channels + channel) * size);
        }
    }

    Int samples;
    Int channels;
    Int size;
};

void checkPerChannel(const Arguments& op, std::initializer_list<std::string_view> names, Int channels) {
    for (const std::string_view name : names) {
        const Tensor& tensor = op.tensor(name);
        require(!tensor || tensor.numel() == channels, "batch norm: the input has {} channels, but {} has {} elements",
                channels, name, tensor ? tensor.numel() : 0);
    }
}

Doubles valuesOr(const Tensor& tensor, Int count, double otherwise) {
    return tensor ? tensor.array().toDoubles() : Doubles(count, otherwise);
}

/// Which of its parameters an overload has.
struct Variant {
    const char* overload;
    const char* node;
    bool hasStatistics = true;
    bool statisticsAreOptional = false;
    bool canTrain = true;
    /// Returns the new running statistics, and leaves the old ones alone.
    bool isFunctional = false;
    /// cuDNN's needs a weight, has its own names for two numbers, and returns a workspace too.
    bool isCudnn = false;
    Spelling spelling = kOverload;

    const char* momentum() const { return isCudnn ? "exponential_average_factor" : "momentum"; }
    const char* eps() const { return isCudnn ? "epsilon" : "eps"; }
};

Array blended(const Tensor& running, const Doubles& batch, double momentum, double correction) {
    Doubles values = running.array().toDoubles();
    for (std::size_t i = 0; i < values.size(); ++i) {
        values[i] = momentum * batch[i] * correction + (1 - momentum) * values[i];
    }
    return Array::fromDoubles(running.sizes(), running.dtype(), values);
}

void updateRunning(OpCall& op, const Variant& variant, const Tensor& running, const Doubles& batch, double correction) {
    const bool isTraining = variant.canTrain && op["training"].boolean();
    if (!running || (!isTraining && !variant.isFunctional)) {
        return;
    }
    Array values = !op.hasValues() ? fresh(op, running.sizes(), running.dtype())
                   : isTraining    ? blended(running, batch, op[variant.momentum()].real(), correction)
                                   : running.array().clone();
    if (variant.isFunctional) {
        op.setOutput(std::move(values));
    } else {
        op.overwrite(running, std::move(values));
    }
}

void batchNorm(OpCall& op, const Variant& variant) {
    const Tensor& input = op.tensor("input");
    const Planes planes(input.sizes());
    const bool isTraining = variant.canTrain && op["training"].boolean();
    const Tensor runningMean = variant.hasStatistics ? op.tensor("running_mean") : Tensor();
    const Tensor runningVar = variant.hasStatistics ? op.tensor("running_var") : Tensor();
    require(isTraining || (runningMean && runningVar), "batch norm needs running statistics in evaluation mode");
    checkPerChannel(op, {"weight", "bias"}, planes.channels);
    DType statistics = parameterType(op, {"weight", "bias"});
    if (variant.hasStatistics) {
        checkPerChannel(op, {"running_mean", "running_var"}, planes.channels);
        statistics = std::max(statistics, parameterType(op, {"running_mean", "running_var"}));
    }

    const Array result = fresh(op, input.sizes(), input.dtype());
    Doubles means;
    Doubles variances;
    Doubles rstds;
    if (op.hasValues()) {
        const Array x = input.array().packed();
        const RgType type = kernelType(x.dtype);
        const Doubles weight = valuesOr(op.tensor("weight"), planes.channels, 1);
        const Doubles bias = valuesOr(op.tensor("bias"), planes.channels, 0);
        const double eps = op[variant.eps()].real();
        means = valuesOr(isTraining ? Tensor() : runningMean, planes.channels, 0);
        variances = valuesOr(isTraining ? Tensor() : runningVar, planes.channels, 0);
        rstds.resize(planes.channels);
        planes.forEachChannel([&](Int c) {
            if (isTraining) {
                planes.forEachPlane(c, [&](Int at) { means[c] += sumOf(x, at, planes.size); });
                means[c] /= planes.perChannel();
                planes.forEachPlane(c, [&](Int at) {
                    variances[c] += rg_squared_deviation(type, address(x, at), means[c], planes.size);
                });
                variances[c] /= planes.perChannel();
            }
            rstds[c] = 1 / std::sqrt(variances[c] + eps);
            planes.forEachPlane(c, [&](Int at) {
                rg_normalize(type, address(x, at), means[c], rstds[c] * weight[c], bias[c], address(result, at),
                             planes.size);
            });
        });
    }
    setImageOutput(op, result, suggestsChannelsLast(input.layout()));
    for (const Doubles* saved : {&means, &rstds}) {
        const Shape sizes{isTraining ? planes.channels : 0};
        op.setOutput(isTraining && op.hasValues() ? Array::fromDoubles(sizes, statistics, *saved)
                                                  : fresh(op, sizes, statistics));
    }
    if (variant.isCudnn) {
        ops::outputWorkspace(op);
    }
    updateRunning(op, variant, runningMean, means, 1);
    updateRunning(op, variant, runningVar, variances, planes.perChannel() / (planes.perChannel() - 1));
}

void batchNormBackward(OpCall& op) {
    const Tensor& input = op.tensor("input");
    const Planes planes(input.sizes());
    const bool isTraining = op["train"].boolean();
    const Shape mask = perDimension(op, "output_mask", 3);
    const char* meanName = isTraining ? "save_mean" : "running_mean";
    const char* spreadName = isTraining ? "save_invstd" : "running_var";
    require(op.tensor("grad_out").sizes() == input.sizes() && op.tensor(meanName) && op.tensor(spreadName),
            "native_batch_norm_backward needs {}, {} and a gradient of shape {}", meanName, spreadName, input.sizes());
    checkPerChannel(op, {"weight", meanName, spreadName}, planes.channels);
    const DType statistics = parameterType(op, {"weight"});

    const Array ofInput = fresh(op, mask[0] ? input.sizes() : Shape{0}, input.dtype());
    Doubles ofWeight;
    Doubles ofBias;
    if (op.hasValues()) {
        const Array x = input.array().packed();
        const Array grad = op.array("grad_out").packed(x.dtype);
        const RgType type = kernelType(x.dtype);
        const Doubles weight = valuesOr(op.tensor("weight"), planes.channels, 1);
        const Doubles means = op.array(meanName).toDoubles();
        const Doubles spreads = op.array(spreadName).toDoubles();
        const double eps = op["eps"].real();
        ofWeight.resize(planes.channels);
        ofBias.resize(planes.channels);
        planes.forEachChannel([&](Int c) {
            const double rstd = isTraining ? spreads[c] : 1 / std::sqrt(spreads[c] + eps);
            planes.forEachPlane(c, [&](Int at) {
                ofBias[c] += sumOf(grad, at, planes.size);
                ofWeight[c] += rg_centered_dot(type, address(grad, at), address(x, at), means[c], planes.size) * rstd;
            });
            const double scale = rstd * weight[c];
            const double share = -scale / planes.perChannel();
            planes.forEachPlane(c, [&](Int at) {
                if (mask[0] && isTraining) {
                    rg_normalize_grad(type, address(grad, at), scale, address(x, at), means[c],
                                      share * ofWeight[c] * rstd, share * ofBias[c], address(ofInput, at), planes.size);
                } else if (mask[0]) {
                    rg_normalize(type, address(grad, at), 0, scale, 0, address(ofInput, at), planes.size);
                }
            });
        });
    }
    mask[0] ? setImageOutput(op, ofInput, suggestsChannelsLast(input.layout())) : op.noOutput();
    for (const auto& [wanted, values] : {std::pair(mask[1], &ofWeight), std::pair(mask[2], &ofBias)}) {
        const Shape sizes{planes.channels};
        if (wanted) {
            op.setOutput(op.hasValues() ? Array::fromDoubles(sizes, statistics, *values)
                                        : fresh(op, sizes, statistics));
        } else {
            op.noOutput();
        }
    }
}

void differentiate(NodeCall& node, const Variant& variant) {
    const bool isTraining = variant.canTrain && node["training"].boolean();
    // Training saves the running statistics but does not use them, so a later update of them does no harm.
    const Tensor runningMean = isTraining ? Tensor() : node.saved("running_mean");
    const Tensor runningVar = isTraining ? Tensor() : node.saved("running_var");
    giveAll(
        node, {"input", "weight", "bias"},
        callAll("native_batch_norm_backward", {node.grad(), node.saved("input"), node.saved("weight"), runningMean,
                                               runningVar, node.saved("result1"), node.saved("result2"), isTraining,
                                               node[variant.eps()], outputMask(node, {"input", "weight", "bias"})}));
}

void differentiateBackward(NodeCall& node) {
    const Tensor input = node.saved("input");
    const Shape sizes = joined({input.size(1)}, Shape(input.dim() - 2, 1));
    const bool isTraining = node["train"].boolean();
    const Tensor mean = node.saved(isTraining ? "save_mean" : "running_mean");
    const Tensor rstd =
        isTraining ? node.saved("save_invstd") : aten("rsqrt", node.saved("running_var") + node["eps"].real());
    const Shape dimensions = isTraining ? joined({0}, dimensionRange(2, input.dim())) : Shape();
    NormFormulas(input, reshape(mean, sizes), reshape(rstd, sizes), dimensions).differentiateBackward(node, sizes);
}

void define(Registry& registry, const Variant& variant) {
    OpBuilder op =
        registry.op(fmt::format("{}(Tensor input, Tensor{} weight, Tensor? bias, {}{}float {}, float {})",
                                variant.overload, variant.isCudnn ? "" : "?",
                                !variant.hasStatistics          ? ""
                                : variant.statisticsAreOptional ? "Tensor? running_mean, Tensor? running_var, "
                                                                : "Tensor running_mean, Tensor running_var, ",
                                variant.canTrain ? "bool training, " : "", variant.momentum(), variant.eps()));
    op.forward([variant](OpCall& call) { batchNorm(call, variant); })
        .node(variant.node, {"input", "weight", "bias"})
        .differentiableOutputs(1)
        .saves("input");
    if (variant.hasStatistics) {
        op.saves("running_mean").saves("running_var");
    }
    if (variant.hasStatistics && variant.canTrain) {
        op.facts({.statistics = RunningStatistics{}});
    }
    op.spelled(variant.spelling);
    op.saves("weight").savesOutput("result1", 1).savesOutput("result2", 2);
    if (variant.isCudnn) {
        op.savesOutput("result3", 3).tag(kDeviceOnly);
    }
    op.derivative([variant](NodeCall& node) { differentiate(node, variant); });
    op.sample([variant](Sampler& s) {
        Values arguments{s.tensor({3, 2, 2}), s.tensor({2}), s.tensor({2})};
        if (variant.hasStatistics) {
            arguments.emplace_back(constant(Array::full({2}, DType::Float64, 0.5)));
            arguments.emplace_back(constant(Array::full({2}, DType::Float64, 2)));
        }
        if (variant.canTrain) {
            arguments.emplace_back(true);
        }
        arguments.insert(arguments.end(), {0.0, 1e-3});
        return arguments;
    });
}

Values withoutCudnnFlag(const Arguments& op) {
    return {op.values().begin(), op.values().end() - 1};
}

/// Instance norm is batch norm over a batch of one, whose channels are those of every sample.
Tensor instanceNorm(const Arguments& op) {
    const Tensor& input = op.tensor("input");
    const Planes planes(input.sizes());
    Values arguments = withoutCudnnFlag(op);
    for (std::size_t i = 1; i <= 4; ++i) {
        arguments[i] = op.at(i).isNone() ? Tensor() : aten("repeat", op.at(i).tensor(), Shape{planes.samples});
    }
    arguments[0] = view(contiguous(input),
                        joined({1, planes.samples * planes.channels}, trailing(input.sizes(), input.dim() - 2)));
    const Tensor result = call("native_batch_norm", arguments);
    for (std::size_t i = 3; i <= 4; ++i) {
        if (const Tensor& running = op.at(i).tensor()) {
            const Tensor target = aten("alias", running);
            aten("copy_", target, mean(view(arguments[i].tensor(), {planes.samples, planes.channels}), {0}));
        }
    }
    return view(result, input.sizes());
}

} // namespace

void defineBatchNorm(Registry& registry) {
    define(registry, {.overload = "native_batch_norm",
                      .node = "NativeBatchNormBackward0",
                      .statisticsAreOptional = true,
                      .spelling = kFunction});
    define(registry, {.overload = "_native_batch_norm_legit", .node = "NativeBatchNormLegitBackward0"});
    define(registry, {.overload = "_native_batch_norm_legit.no_stats",
                      .node = "NativeBatchNormLegitBackward1",
                      .hasStatistics = false});
    define(registry, {.overload = "_native_batch_norm_legit_no_training",
                      .node = "NativeBatchNormLegitNoTrainingBackward0",
                      .canTrain = false});
    define(registry, {.overload = "_native_batch_norm_legit_functional",
                      .node = "NativeBatchNormLegitBackward0",
                      .isFunctional = true});
    define(registry, {.overload = "cudnn_batch_norm",
                      .node = "CudnnBatchNormBackward0",
                      .statisticsAreOptional = true,
                      .isCudnn = true});

    registry
        .op("native_batch_norm_backward(Tensor grad_out, Tensor input, Tensor? weight, Tensor? running_mean, "
            "Tensor? running_var, Tensor? save_mean, Tensor? save_invstd, bool train, float eps, bool[3] output_mask)")
        .forward(batchNormBackward)
        .node("NativeBatchNormBackwardBackward0", {"grad_out", "input", "weight", "save_mean", "save_invstd"})
        .saves("grad_out")
        .saves("input")
        .saves("running_mean")
        .saves("running_var")
        .saves("save_invstd")
        .saves("save_mean")
        .saves("weight")
        .derivative(differentiateBackward);

    constexpr const char* kTensors =
        "Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var";
    registry.op(fmt::format("batch_norm({}, bool training, float momentum, float eps, bool cudnn_enabled)", kTensors))
        .composite([](const Arguments& op) { return call("native_batch_norm", withoutCudnnFlag(op)); });
    registry
        .op(fmt::format("instance_norm({}, bool use_input_stats, float momentum, float eps, bool cudnn_enabled)",
                        kTensors))
        .composite(instanceNorm);
}

} // namespace retrograde::nn
