#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/resample.h"

#include <algorithm>
#include <cmath>

namespace retrograde::nn {
namespace {

/// The inputs begin, begin + step, ... below end. `paddedLength` also counts the padding that it covers.
struct Window {
    Int begin;
    Int end;
    Int step;
    Int paddedLength;
};

/// Pooling along one dimension. An adaptive one has no kernel.
struct PoolAxis {
    Int input = 1;
    Int output = 1;
    Int kernel = 0;
    Int stride = 1;
    Int padding = 0;
    Int dilation = 1;

    Window window(Int position) const {
        if (kernel == 0) {
            const Int begin = position * input / output;
            const Int end = ((position + 1) * input + output - 1) / output;
            return {begin, end, 1, end - begin};
        }
        const Int start = position * stride - padding;
        const Int end = start + (kernel - 1) * dilation + 1;
        const Int begin = start >= 0 ? start : (start % dilation + dilation) % dilation;
        return {begin, std::min(end, input), dilation, std::min(end, input + padding) - start};
    }
};
using PoolAxes = std::vector<PoolAxis>;

PoolAxes slidingAxes(const Arguments& op, Int rank, bool isDilated) {
    const Shape& sizes = op.tensor("self").sizes();
    checkImages(op, sizes, rank);
    const Shape kernel = perDimension(op, "kernel_size", rank);
    const Shape stride = op["stride"].shape().empty() ? kernel : perDimension(op, "stride", rank);
    const Shape padding = perDimension(op, "padding", rank);
    const Shape dilation = isDilated ? perDimension(op, "dilation", rank) : Shape(rank, 1);
    PoolAxes axes(rank);
    for (Int d = 0; d < rank; ++d) {
        const auto [least, most] = std::minmax({kernel[d], stride[d], dilation[d]});
        require(least > 0 && most <= INT32_MAX, "{}: kernel_size {}, stride {} or dilation {} is out of range",
                op.schema().name, kernel, stride, dilation);
        require(padding[d] >= 0 && padding[d] <= kernel[d] / 2, "{}: padding {} must be at most half of kernel_size {}",
                op.schema().name, padding, kernel);
        const Int input = trailing(sizes, rank)[d];
        const bool roundsUp = op["ceil_mode"].boolean();
        const Int room = input + 2 * padding[d] - dilation[d] * (kernel[d] - 1) - 1 + (roundsUp ? stride[d] - 1 : 0);
        require(room >= 0, "{}: an input of shape {} is too small for kernel_size {}", op.schema().name, sizes, kernel);
        Int output = room / stride[d] + 1;
        // No window may start in the padding on the right.
        output -= roundsUp && (output - 1) * stride[d] >= input + padding[d];
        axes[d] = {input, output, kernel[d], stride[d], padding[d], dilation[d]};
    }
    return axes;
}

PoolAxes adaptiveAxes(const Arguments& op, Int rank) {
    floatingType(op, {"self"});
    const Shape& sizes = op.tensor("self").sizes();
    checkImages(op, sizes, rank);
    const bool isBackward = op.schema().name.ends_with("_backward");
    if (isBackward) {
        checkImages(op, op.tensor("grad_output").sizes(), rank);
    }
    const Shape output =
        isBackward ? trailing(op.tensor("grad_output").sizes(), rank) : perDimension(op, "output_size", rank);
    PoolAxes axes(rank);
    for (Int d = 0; d < rank; ++d) {
        require(output[d] >= 0, "{}: output_size {} is negative", op.schema().name, output);
        axes[d] = {trailing(sizes, rank)[d], output[d]};
    }
    return axes;
}

/// A `divisor` replaces the number of elements in a window.
AxisMaps averagingMaps(const PoolAxes& axes, bool countsPadding, std::optional<Int> divisor) {
    AxisMaps maps(axes.size());
    for (std::size_t d = 0; d < axes.size(); ++d) {
        const Int fixed = !divisor ? 0 : d == 0 ? *divisor : 1;
        const auto addTaps = [axis = axes[d], countsPadding, fixed](Int position, Taps& taps) {
            const Window window = axis.window(position);
            const Int count = fixed != 0 ? fixed : countsPadding ? window.paddedLength : window.end - window.begin;
            for (Int source = window.begin; source < window.end; ++source) {
                taps.push_back({source, 1.0 / static_cast<double>(count)});
            }
        };
        maps[d] = {axes[d].input, axes[d].output, addTaps};
    }
    return maps;
}

/// The position of a window's first largest element, or of its last NaN.
template <class T>
Int argmax(const T* plane, const Window& depth, const Window& height, const Window& width, Int rows, Int columns) {
    Int best = (depth.begin * rows + height.begin) * columns + width.begin;
    T top = -std::numeric_limits<T>::infinity();
    for (Int z = depth.begin; z < depth.end; z += depth.step) {
        for (Int y = height.begin; y < height.end; y += height.step) {
            const Int row = (z * rows + y) * columns;
            for (Int at = row + width.begin; at < row + width.end; at += width.step) {
                // Arithmetic in place of a branch, which random data would mispredict.
                const Int wins = static_cast<Int>(plane[at] > top) | static_cast<Int>(std::isnan(plane[at]));
                best += wins * (at - best);
                top = plane[best];
            }
        }
    }
    return best;
}

template <class T>
void findMaxima(const Array& input, PoolAxes axes, const Array& values, const Array& indices) {
    axes.insert(axes.begin(), 3 - axes.size(), PoolAxis{});
    std::array<std::vector<Window>, 3> windows;
    for (std::size_t d = 0; d < 3; ++d) {
        for (Int position = 0; position < axes[d].output; ++position) {
            windows[d].push_back(axes[d].window(position));
        }
    }
    const Int inputPlane = axes[0].input * axes[1].input * axes[2].input;
    const Int outputPlane = axes[0].output * axes[1].output * axes[2].output;
    parallelFor(input.numel() / inputPlane, grainFor(4 * inputPlane), [&](Int begin, Int end) {
        T* value = values.mutableData<T>() + begin * outputPlane;
        Int* index = indices.mutableData<Int>() + begin * outputPlane;
        for (Int plane = begin; plane < end; ++plane) {
            const T* from = input.data<T>() + plane * inputPlane;
            for (const Window& depth : windows[0]) {
                for (const Window& height : windows[1]) {
                    for (const Window& width : windows[2]) {
                        // Dilation can leave a window with nothing but padding.
                        const bool isEmpty =
                            depth.begin >= depth.end || height.begin >= height.end || width.begin >= width.end;
                        *index = isEmpty ? 0 : argmax(from, depth, height, width, axes[1].input, axes[2].input);
                        *value++ = isEmpty ? -std::numeric_limits<T>::infinity() : from[*index];
                        ++index;
                    }
                }
            }
        }
    });
}

Shape pooledSizes(const Tensor& input, const PoolAxes& axes) {
    Shape sizes = leading(input.sizes(), input.dim() - std::ssize(axes));
    std::ranges::transform(axes, std::back_inserter(sizes), &PoolAxis::output);
    return sizes;
}

void maxPool(OpCall& op, const PoolAxes& axes) {
    const Tensor& self = op.tensor("self");
    const Shape sizes = pooledSizes(self, axes);
    const bool channelsLast = self.dim() == std::ssize(axes) + 2 && suggestsChannelsLast(self.layout());
    const DType working = isFloating(self.dtype()) ? self.dtype() : DType::Float64;
    const Array values = fresh(op, sizes, working);
    const Array indices = fresh(op, sizes, DType::Int64);
    if (op.hasValues() && values.numel() > 0) {
        withFloating(working, [&]<class T>(T) { findMaxima<T>(self.array().packed(working), axes, values, indices); });
    }
    setImageOutput(op, values.packed(self.dtype()), channelsLast);
    setImageOutput(op, indices, channelsLast);
}

void maxPoolBackward(OpCall& op, const PoolAxes& axes) {
    const Int rank = std::ssize(axes);
    const Tensor& self = op.tensor("self");
    const Shape& pooled = op.tensor("grad_output").sizes();
    require(pooled == op.tensor("indices").sizes() && pooled == pooledSizes(self, axes),
            "{}: a gradient of shape {} does not fit the input or the indices", op.schema().name, pooled);
    const Array result = fresh(op, self.sizes(), floatingType(op, {"grad_output"}));
    if (op.hasValues()) {
        const Array grad = op.array("grad_output").packed();
        const Array indices = op.array("indices").packed(DType::Int64);
        const Int inputPlane = numel(trailing(self.sizes(), rank));
        const Int outputPlane = numel(trailing(pooled, rank));
        withFloating(result.dtype, [&]<class T>(T) {
            parallelFor(result.numel() / inputPlane, grainFor(inputPlane), [&](Int begin, Int end) {
                for (Int plane = begin; plane < end; ++plane) {
                    T* to = result.mutableData<T>() + plane * inputPlane;
                    const T* from = grad.data<T>() + plane * outputPlane;
                    const Int* index = indices.data<Int>() + plane * outputPlane;
                    std::fill_n(to, inputPlane, T{0});
                    for (Int i = 0; i < outputPlane; ++i) {
                        require(index[i] >= 0 && index[i] < inputPlane, "pooling index {} is out of range", index[i]);
                        to[index[i]] += from[i];
                    }
                }
            });
        });
    }
    setImageOutput(op, result, self.dim() == rank + 2 && suggestsChannelsLast(self.layout()));
}

void differentiateMaxPoolBackward(NodeCall& node, Int rank) {
    if (node.needs("grad_output")) {
        const Tensor indices = node.saved("indices");
        const Shape flat = joined(leading(indices.sizes(), indices.dim() - rank), {-1});
        const Tensor picked = aten("gather", reshape(node.grad(), flat), -1, reshape(indices, flat));
        node.give("grad_output", view(picked, indices.sizes()));
    }
    if (node.needs("self")) {
        node.give("self", zerosLike(node.grad()));
    }
}

std::function<Values(Sampler&)> sampleOf(Int rank, const Values& parameters) {
    return [=](Sampler& s) {
        Values arguments = parameters;
        arguments.insert(arguments.begin(), s.tensor(joined({1, 2}, trailing({3, 4, 5}, rank))));
        return arguments;
    };
}

std::string windowParameters(Int rank) {
    return fmt::format("int[{0}] kernel_size, int[{0}] stride=[], int[{0}] padding=0", rank);
}

std::string maxPoolParameters(Int rank) {
    return fmt::format("{}, int[{}] dilation=1, bool ceil_mode=False", windowParameters(rank), rank);
}

void defineMaxPool(Registry& registry, Int rank, bool isAdaptive) {
    const std::string name =
        fmt::format(fmt::runtime(isAdaptive ? "adaptive_max_pool{}d" : "max_pool{}d_with_indices"), rank);
    const std::string stem =
        fmt::format(fmt::runtime(isAdaptive ? "AdaptiveMaxPool{}D" : "MaxPool{}DWithIndices"), rank);
    const std::string parameters = isAdaptive ? fmt::format("int[{}] output_size", rank) : maxPoolParameters(rank);
    const std::vector<std::string> names = parameterNames(isAdaptive ? "" : parameters);
    const auto axesOf = [=](const Arguments& op) {
        return isAdaptive ? adaptiveAxes(op, rank) : slidingAxes(op, rank, true);
    };

    registry.op(fmt::format("{}(Tensor self, {})", name, parameters))
        .forward([=](OpCall& op) { maxPool(op, axesOf(op)); })
        .node(stem + "Backward0", {"self"})
        .saves("self")
        .savesOutput("result1", 1)
        .derivative([backward = name + "_backward", names](NodeCall& node) {
            Values arguments = withArguments({node.grad(), node.saved("self")}, node, names);
            arguments.emplace_back(node.saved("result1"));
            node.give("self", call(backward, std::move(arguments)));
        })
        .sample(sampleOf(rank, {Shape(rank, 2)}));

    registry
        .op(fmt::format("{}_backward(Tensor grad_output, Tensor self, {}Tensor indices)", name,
                        isAdaptive ? "" : withoutDefaults(parameters) + ", "))
        .forward([=](OpCall& op) { maxPoolBackward(op, axesOf(op)); })
        .node(stem + "BackwardBackward0", {"grad_output", "self"})
        .saves("indices")
        .derivative([rank](NodeCall& node) { differentiateMaxPoolBackward(node, rank); });
}

Tensor adaptiveAverage(const Tensor& self, const Shape& outputSize) {
    const Int rank = std::ssize(outputSize);
    if (outputSize != Shape(rank, 1) || self.dim() <= rank) {
        return aten(fmt::format("_adaptive_avg_pool{}d", rank), self, outputSize);
    }
    Tensor result = mean(self, leading({-1, -2, -3}, rank), true);
    if (self.dim() == rank + 2 && suggestsChannelsLast(self.layout())) {
        const Int channels = self.size(1);
        return aten("as_strided_", result, result.sizes(), joined({channels, 1}, Shape(rank, channels)));
    }
    return result;
}

void defineAveragePools(Registry& registry, Int rank) {
    const auto sliding = [rank](const Arguments& op) {
        floatingType(op, {"self"});
        const Value& divisor = op["divisor_override"];
        require(divisor.isNone() || divisor.integer() != 0, "divisor_override must not be zero");
        const PoolAxes axes = slidingAxes(op, rank, false);
        // Unlike the others, the 3-D pool does not count the padding here.
        require(rank == 2 || std::ranges::all_of(axes, [](const PoolAxis& axis) { return axis.input >= axis.kernel; }),
                "avg_pool3d: an input of shape {} is smaller than the kernel", op.tensor("self").sizes());
        return averagingMaps(axes, op["count_include_pad"].boolean(),
                             divisor.isNone() ? std::nullopt : std::optional(divisor.integer()));
    };
    defineLinearImageOp(
        registry,
        {fmt::format("avg_pool{}d", rank), fmt::format("AvgPool{}D", rank),
         windowParameters(rank) + ", bool ceil_mode=False, bool count_include_pad=True, int? divisor_override=None",
         sliding, sampleOf(rank, {Shape(rank, 3), Shape(rank, 2), Shape(rank, 1), true, false})});

    const auto adaptive = [rank](const Arguments& op) { return averagingMaps(adaptiveAxes(op, rank), false, {}); };
    defineLinearImageOp(registry,
                        {fmt::format("_adaptive_avg_pool{}d", rank), fmt::format("AdaptiveAvgPool{}D", rank),
                         fmt::format("int[{}] output_size", rank), adaptive, sampleOf(rank, {Shape(rank, 3)}), rank});
    registry.op(fmt::format("adaptive_avg_pool{0}d(Tensor self, int[{0}] output_size)", rank))
        .composite([rank](const Arguments& op) {
            return adaptiveAverage(op.tensor("self"), perDimension(op, "output_size", rank));
        });
}

/// Runs a 1-D pool as a 2-D one over a single row.
Tensors poolOneRow(const Arguments& op, std::string_view overload) {
    checkImages(op, op.tensor("self").sizes(), 1);
    Values arguments = op.values();
    arguments[0] = unsqueeze(op.tensor("self"), -2);
    for (std::size_t i = 1; i < arguments.size(); ++i) {
        const Parameter& parameter = op.schema().parameters[i];
        if (parameter.type == ParameterType::IntList && !arguments[i].shape().empty()) {
            arguments[i] = joined({parameter.name == "padding" ? 0 : 1}, perDimension(op, parameter.name, 1));
        }
    }
    Tensors results = callAll(overload, std::move(arguments));
    for (Tensor& result : results) {
        result = squeeze(result, -2);
    }
    return results;
}

void defineRowPools(Registry& registry) {
    const auto define = [&](const char* name, const std::string& parameters, const char* overload) {
        registry.op(fmt::format("{}(Tensor self, {})", name, parameters)).compositeAll([overload](const Arguments& op) {
            return poolOneRow(op, overload);
        });
    };
    define("max_pool1d", maxPoolParameters(1), "max_pool2d");
    define("max_pool1d_with_indices", maxPoolParameters(1), "max_pool2d_with_indices");
    define("avg_pool1d", windowParameters(1) + ", bool ceil_mode=False, bool count_include_pad=True", "avg_pool2d");
    define("adaptive_avg_pool1d", "int[1] output_size", "adaptive_avg_pool2d");
    define("adaptive_max_pool1d", "int[1] output_size", "adaptive_max_pool2d");
}

} // namespace

void definePooling(Registry& registry) {
    for (const Int rank : {2, 3}) {
        defineMaxPool(registry, rank, false);
        defineMaxPool(registry, rank, true);
        registry.op(fmt::format("max_pool{}d(Tensor self, {})", rank, maxPoolParameters(rank)))
            .composite([overload = fmt::format("max_pool{}d_with_indices", rank)](const Arguments& op) {
                return call(overload, op.values());
            });
        defineAveragePools(registry, rank);
    }
    defineRowPools(registry);
}

} // namespace retrograde::nn
