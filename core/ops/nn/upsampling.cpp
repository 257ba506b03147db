#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/resample.h"

#include <algorithm>
#include <cmath>

namespace retrograde::nn {
namespace {

enum class Mode { Nearest, NearestExact, Linear, Cubic };

struct Upsampling {
    const char* name;
    const char* node;
    Int rank;
    Mode mode;
    bool antialiases = false;

    bool takesAlignCorners() const { return mode == Mode::Linear || mode == Mode::Cubic; }
};

constexpr Upsampling kUpsamplings[] = {
    {"upsample_nearest1d", "UpsampleNearest1D", 1, Mode::Nearest},
    {"upsample_nearest2d", "UpsampleNearest2D", 2, Mode::Nearest},
    {"upsample_nearest3d", "UpsampleNearest3D", 3, Mode::Nearest},
    {"_upsample_nearest_exact1d", "UpsampleNearestExact1D", 1, Mode::NearestExact},
    {"_upsample_nearest_exact2d", "UpsampleNearestExact2D", 2, Mode::NearestExact},
    {"_upsample_nearest_exact3d", "UpsampleNearestExact3D", 3, Mode::NearestExact},
    {"upsample_linear1d", "UpsampleLinear1D", 1, Mode::Linear},
    {"upsample_bilinear2d", "UpsampleBilinear2D", 2, Mode::Linear},
    {"upsample_trilinear3d", "UpsampleTrilinear3D", 3, Mode::Linear},
    {"upsample_bicubic2d", "UpsampleBicubic2D", 2, Mode::Cubic},
    {"_upsample_bilinear2d_aa", "UpsampleBilinear2DAa", 2, Mode::Linear, true},
    {"_upsample_bicubic2d_aa", "UpsampleBicubic2DAa", 2, Mode::Cubic, true},
};

/// Keys' cubic kernel.
double cubicWeight(double distance, double a = -0.75) {
    const double x = std::abs(distance);
    return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : ((a * x - 5 * a) * x + 8 * a) * x - 4 * a;
}

/// When it shrinks, the kernel widens to cover all the pixels that an output stands for.
AxisMap antialiased(Mode mode, Int input, Int output, double step) {
    return {input, output, [=](Int index, Taps& taps) {
                const double width = std::max(step, 1.0);
                const double reach = (mode == Mode::Linear ? 1 : 2) * width;
                const double centre = step * (static_cast<double>(index) + 0.5);
                const auto bounded = [&](double position) {
                    return position > 0 ? static_cast<Int>(std::min(position, static_cast<double>(input))) : 0;
                };
                const std::size_t first = taps.size();
                double total = 0;
                for (Int source = bounded(centre - reach + 0.5); source < bounded(centre + reach + 0.5); ++source) {
                    const double distance = std::abs(static_cast<double>(source) + 0.5 - centre) / width;
                    const double weight =
                        mode == Mode::Linear ? std::max(1 - distance, 0.0) : cubicWeight(std::min(distance, 2.0), -0.5);
                    total += taps.emplace_back(Tap{source, weight}).weight;
                }
                for (std::size_t i = first; i < taps.size() && total != 0; ++i) {
                    taps[i].weight /= total;
                }
            }};
}

/// `scale` is the factor that the user gave, or 0 to derive it from the sizes.
AxisMap interpolation(const Upsampling& kind, Int input, Int output, double scale, bool alignCorners) {
    const Mode mode = kind.mode;
    const auto ratio = [](Int a, Int b) { return b > 0 ? static_cast<double>(a) / static_cast<double>(b) : 0; };
    const double step = alignCorners ? ratio(input - 1, output - 1) : scale > 0 ? 1 / scale : ratio(input, output);
    if (kind.antialiases) {
        return antialiased(mode, input, output, step);
    }
    const auto inside = [input](double position) {
        return position > 0 ? static_cast<Int>(std::min(position, static_cast<double>(input - 1))) : 0; // NaN too
    };
    return {input, output, [=](Int index, Taps& taps) {
                const auto position = static_cast<double>(index);
                if (mode == Mode::Nearest || mode == Mode::NearestExact) {
                    // In single precision, as under PyTorch: it decides which side a position on a border takes.
                    const auto centre = static_cast<float>(position + (mode == Mode::NearestExact ? 0.5 : 0));
                    taps.push_back({inside(std::floor(centre * static_cast<float>(step))), 1});
                    return;
                }
                double source = alignCorners ? step * position : step * (position + 0.5) - 0.5;
                if (mode == Mode::Linear) {
                    source = input == output ? position : std::max(source, 0.0);
                    taps.push_back({inside(std::floor(source)), 1 - (source - std::floor(source))});
                    taps.push_back({inside(std::floor(source) + (input != output)), source - std::floor(source)});
                    return;
                }
                for (int offset = -1; offset <= 2; ++offset) {
                    const double neighbour = std::floor(source) + offset;
                    taps.push_back({inside(neighbour), cubicWeight(source - neighbour)});
                }
            }};
}

AxisMaps mapsOf(const Upsampling& kind, const Arguments& op, const Shape& inputSizes) {
    const Shape output = perDimension(op, "output_size", kind.rank);
    require(std::ssize(inputSizes) == kind.rank + 2, "{} needs a {}-D input, but got shape {}", kind.name,
            kind.rank + 2, inputSizes);
    AxisMaps maps(kind.rank);
    for (Int d = 0; d < kind.rank; ++d) {
        require(inputSizes[d + 2] > 0 && output[d] > 0, "{} cannot go from shape {} to size {}", kind.name, inputSizes,
                output);
        const Value& scale = op.at(op.values().size() - kind.rank + d);
        maps[d] = interpolation(kind, inputSizes[d + 2], output[d], scale.isNone() ? 0 : scale.real(),
                                kind.takesAlignCorners() && op["align_corners"].boolean());
    }
    return maps;
}

/// The overload that F.interpolate calls, with either a size or scale factors.
Tensor upsampleBySizeOrFactor(const Upsampling& kind, const Arguments& op) {
    const Tensor& input = op.tensor("input");
    const bool bySize = !op["output_size"].isNone();
    require(bySize == op["scale_factors"].isNone(), "{} needs either output_size or scale_factors", kind.name);
    Shape sizes = op["output_size"].shape();
    const Value::Reals factors = bySize ? Value::Reals() : op["scale_factors"].reals();
    require(input.dim() == kind.rank + 2 && std::ssize(sizes) + std::ssize(factors) == kind.rank,
            "{} needs a {}-D input and a size or factor for {} dimensions, but got shape {}", kind.name, kind.rank + 2,
            kind.rank, input.sizes());
    for (const double factor : factors) {
        sizes.push_back(Value(static_cast<double>(input.size(2 + std::ssize(sizes))) * factor).integer());
    }
    Values arguments{input, sizes};
    if (kind.takesAlignCorners()) {
        arguments.push_back(op["align_corners"]);
    }
    arguments.insert(arguments.end(), factors.begin(), factors.end());
    return call(kind.name, std::move(arguments));
}

void define(Registry& registry, const Upsampling& kind) {
    constexpr const char* kScales[] = {"float? scales=None", "float? scales_h=None, float? scales_w=None",
                                       "float? scales_d=None, float? scales_h=None, float? scales_w=None"};
    const char* corners = kind.takesAlignCorners() ? "bool align_corners, " : "";
    const std::string options = fmt::format("{}{}", corners, kScales[kind.rank - 1]);
    const std::vector<std::string> names = parameterNames(options);
    const std::string backward = fmt::format("{}_backward", kind.name);
    const std::uint32_t tags = kind.mode == Mode::Linear && kind.rank == 2 && !kind.antialiases ? kHeavy : OpTrait{};

    registry.op(fmt::format("{}(Tensor self, int[{}] output_size, {})", kind.name, kind.rank, options))
        .forward([kind](OpCall& op) {
            const Array self = op.array("self");
            if (self.dtype != DType::UInt8 || kind.takesAlignCorners()) {
                floatingType(op, {"self"});
            }
            setImageOutput(op, resample(self, mapsOf(kind, op, self.sizes)), suggestsChannelsLast(self));
        })
        .node(fmt::format("{}Backward0", kind.node), {"self"})
        .derivative([backward, names](NodeCall& node) {
            node.give("self", call(backward,
                                   withArguments({node.grad(), node["output_size"], node.sizes("self")}, node, names)));
        })
        .tag(tags)
        .sample([kind](Sampler& s) {
            Values arguments{s.tensor(joined({1, 2}, trailing({2, 4, 3}, kind.rank))), trailing({3, 3, 7}, kind.rank)};
            if (kind.takesAlignCorners()) {
                arguments.emplace_back(false);
            }
            return arguments;
        });

    registry
        .op(fmt::format("{}(Tensor grad_output, int[{}] output_size, int[{}] input_size, {})", backward, kind.rank,
                        kind.rank + 2, options))
        .forward([kind](OpCall& op) {
            const Array grad = op.array("grad_output");
            setImageOutput(op, resampleTransposed(grad, mapsOf(kind, op, op["input_size"].shape())),
                           suggestsChannelsLast(grad));
        })
        .node(fmt::format("{}BackwardBackward0", kind.node), {"grad_output"})
        .derivative([kind, names](NodeCall& node) {
            node.give("grad_output", call(kind.name, withArguments({node.grad(), node["output_size"]}, node, names)));
        });

    registry.op(fmt::format("{}.vec(Tensor input, int[]? output_size, {}float[]? scale_factors)", kind.name, corners))
        .composite([kind](const Arguments& op) { return upsampleBySizeOrFactor(kind, op); });
}

/// Moves blocks of `factor` x `factor` pixels out of the channels, or into them.
void shufflePixels(OpCall& op, bool intoChannels) {
    const Array self = op.array("self");
    const Int factor = op.at(1).integer();
    require(self.dim() >= 3 && factor > 0 && factor <= INT32_MAX, "{} cannot apply factor {} to shape {}",
            op.schema().name, factor, self.sizes);
    const Shape batch = leading(self.sizes, self.dim() - 3);
    const Int block = factor * factor;
    const Int channels = self.size(-3);
    const Int rows = self.size(-2);
    const Int columns = self.size(-1);
    require(intoChannels ? rows % factor == 0 && columns % factor == 0 : channels % block == 0,
            "{}: shape {} is not divisible by factor {}", op.schema().name, self.sizes, factor);
    const Array moved =
        intoChannels
            ? permuted(reshaped(self, {numel(batch) * channels, rows / factor, factor, columns / factor, factor}),
                       {0, 2, 4, 1, 3})
            : permuted(reshaped(self, {numel(batch) * channels / block, factor, factor, rows, columns}),
                       {0, 3, 1, 4, 2});
    const Shape image = intoChannels ? Shape{channels * block, rows / factor, columns / factor}
                                     : Shape{channels / block, rows * factor, columns * factor};
    setImageOutput(op, reshaped(moved.clone(), joined(batch, image)), suggestsChannelsLast(self));
}

} // namespace

void defineUpsampling(Registry& registry) {
    for (const Upsampling& kind : kUpsamplings) {
        define(registry, kind);
    }
    registry.op("pixel_shuffle(Tensor self, int upscale_factor)")
        .forward([](OpCall& op) { shufflePixels(op, false); })
        .node("PixelShuffleBackward0", {"self"})
        .derivative(
            [](NodeCall& node) { node.give("self", aten("pixel_unshuffle", node.grad(), node["upscale_factor"])); })
        .sample([](Sampler& s) -> Values { return {s.tensor({1, 4, 2, 3}), 2}; });
    registry.op("pixel_unshuffle(Tensor self, int downscale_factor)")
        .forward([](OpCall& op) { shufflePixels(op, true); })
        .node("PixelUnshuffleBackward0", {"self"})
        .derivative(
            [](NodeCall& node) { node.give("self", aten("pixel_shuffle", node.grad(), node["downscale_factor"])); })
        .sample([](Sampler& s) -> Values { return {s.tensor({1, 2, 2, 4}), 2}; });
}

} // namespace retrograde::nn
