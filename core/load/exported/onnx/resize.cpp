// Resize, in every mode. What one of ATen's ops computes runs as that op, so that the graph looks as it did in PyTorch.
#include "core/load/exported/onnx/lowering.h"
#include "core/ops/support/strides.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace retrograde::exported::onnx {
namespace {

enum Mode : Int { kNearest, kLinear, kCubic };
enum Coordinates : Int {
    kHalfPixel,
    kPyTorchHalfPixel,
    kSymmetricHalfPixel,
    kAlignCorners,
    kAsymmetric,
    kHalfPixelForNearest,
    kCrop
};
enum Rounding : Int { kTiesDown, kTiesUp, kFloor, kCeil };

struct Axis {
    Int axis;
    Int from;
    Int to;
    double scale;
    /// The part that is cropped to, as fractions.
    double begin = 0;
    double end = 1;

    bool isWhole() const { return scale * static_cast<double>(from) == static_cast<double>(to); }
};

std::vector<Axis> axesOf(Op op, bool crops) {
    const Tensor x = op[0];
    const bool bySize = op.has(3) && op.values(3).numel() > 0;
    const std::vector<double> given = op.values(bySize ? 3 : 2).toDoubles();
    const Shape named = ops::wrapDims(op.attribute("axes", ops::allDims(x.dim())).shape(), x.dim());
    const std::vector<double> region = crops ? op.values(1).toDoubles() : std::vector<double>();
    expect(!given.empty() && given.size() == named.size() && (!crops || region.size() == 2 * named.size()),
           "a size or scale for each axis");
    std::vector<Axis> axes;
    for (std::size_t i = 0; i < named.size(); ++i) {
        const auto from = static_cast<double>(x.size(named[i]));
        expect(from > 0 && given[i] > 0, "positive sizes and scales");
        axes.push_back({named[i], x.size(named[i]), Value(bySize ? given[i] : given[i] * from).integer(),
                        bySize ? given[i] / from : given[i]});
        if (crops) {
            axes.back().begin = region[i];
            axes.back().end = region[named.size() + i];
        }
    }
    const Int policy = op.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}, "stretch");
    if (bySize && policy != 0) {
        const auto [least, most] = std::ranges::minmax(axes, {}, &Axis::scale);
        for (Axis& axis : axes) {
            axis.scale = policy == 1 ? least.scale : most.scale;
            axis.to = Value(axis.scale * static_cast<double>(axis.from) + 0.5).integer();
        }
    }
    std::erase_if(axes, [](const Axis& axis) { return axis.scale == 1 && axis.begin == 0 && axis.end == 1; });
    return axes;
}

class Resize {
public:
    explicit Resize(Op op)
        : op_(op), mode_(op.choice("mode", {"nearest", "linear", "cubic"}, "nearest")),
          coordinates_(op.choice("coordinate_transformation_mode",
                                 {"half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners",
                                  "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"},
                                 "half_pixel")),
          rounding_(op.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"},
                              "round_prefer_floor")),
          antialiases_(op.attribute("antialias", 0).boolean()),
          excludesOutside_(op.attribute("exclude_outside", 0).boolean()),
          cubicCoefficient_(op.attribute("cubic_coeff_a", -0.75).real()), axes_(axesOf(op, coordinates_ == kCrop)) {}

    Tensor run() const {
        Tensor x = op_[0];
        if (const std::string name = upsampling(); !name.empty()) {
            Shape sizes = spatial(x.sizes());
            for (const Axis& axis : axes_) {
                sizes[axis.axis - 2] = axis.to;
            }
            return mode_ == kNearest ? aten(name + ".vec", x, sizes, kNone)
                                     : aten(name + ".vec", x, sizes, coordinates_ == kAlignCorners, kNone);
        }
        const DType dtype = x.dtype();
        for (const Axis& axis : axes_) {
            // The memory limit sees the size first, and so bounds the tables.
            Array::empty({axis.to}, DType::Float64);
            x = mode_ == kNearest ? nearest(x, axis) : interpolated(x, axis);
        }
        for (const Axis& axis : axes_) {
            x = coordinates_ == kCrop ? extrapolated(x, axis) : x;
        }
        return ops::to(x, dtype);
    }

private:
    /// The ATen op that gives the same, or nothing.
    std::string upsampling() const {
        const Int rank = op_[0].dim() - 2;
        const auto suits = [](const Axis& axis) { return axis.axis >= 2 && axis.isWhole() && axis.to > 1; };
        if (rank < 1 || rank > 3 || !isFloating(op_[0].dtype()) || !std::ranges::all_of(axes_, suits) || antialiases_ ||
            excludesOutside_) {
            return {};
        }
        if (mode_ == kNearest) {
            return coordinates_ == kAsymmetric && rounding_ == kFloor ? fmt::format("upsample_nearest{}d", rank) : "";
        }
        if (coordinates_ > kAlignCorners) {
            return {};
        }
        constexpr const char* kLinearOps[] = {"upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"};
        if (mode_ == kLinear) {
            return kLinearOps[rank - 1];
        }
        return rank == 2 && cubicCoefficient_ == -0.75 ? "upsample_bicubic2d" : "";
    }

    /// Where an element of the result lies in the input.
    double sourceOf(const Axis& axis, Int position) const {
        const auto at = static_cast<double>(position);
        const auto from = static_cast<double>(axis.from);
        const double length = axis.scale * from;
        const double centred = (at + 0.5) / axis.scale - 0.5;
        switch (coordinates_) {
        case kPyTorchHalfPixel:
            return axis.to > 1 ? centred : 0;
        case kSymmetricHalfPixel:
            return centred + from / 2 * (1 - static_cast<double>(axis.to) / length);
        case kAlignCorners:
            return length > 1 ? at * (from - 1) / (length - 1) : 0;
        case kAsymmetric:
            return at / axis.scale;
        case kHalfPixelForNearest:
            return centred + 0.5;
        case kCrop:
            return (from - 1) * (axis.begin + (axis.end - axis.begin) * (length > 1 ? at / (length - 1) : 0.5));
        default:
            return centred;
        }
    }

    static Int clamped(double position, const Axis& axis) {
        return static_cast<Int>(std::fmin(std::fmax(position, 0), static_cast<double>(axis.from - 1)));
    }

    static Tensor along(const Tensor& x, const Axis& axis, DType dtype, const std::vector<double>& values) {
        Shape sizes(x.dim(), 1);
        sizes[axis.axis] = axis.to;
        return constant(Array::fromDoubles(sizes, dtype, values));
    }

    Tensor nearest(const Tensor& x, const Axis& axis) const {
        std::vector<Int> positions(axis.to);
        for (Int i = 0; i < axis.to; ++i) {
            const double source = sourceOf(axis, i);
            const std::array rounded{std::ceil(source - 0.5), std::floor(source + 0.5), std::floor(source),
                                     std::ceil(source)};
            positions[i] = clamped(rounded[rounding_], axis);
        }
        return aten("index_select", x, axis.axis, positionsOf(positions));
    }

    double weightAt(double distance) const {
        if (mode_ == kLinear) {
            return std::max(1 - distance, 0.0);
        }
        const double a = cubicCoefficient_;
        if (distance <= 1) {
            return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
        }
        return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
    }

    /// A weighted sum of neighbours. A matrix product would spread one NaN over the whole axis.
    Tensor interpolated(const Tensor& x, const Axis& axis) const {
        const double stretch = antialiases_ ? std::min(axis.scale, 1.0) : 1;
        const Int reach = Value(std::ceil(static_cast<double>(mode_) / stretch)).integer();
        const DType dtype = isFloating(x.dtype()) ? x.dtype() : DType::Float32;
        std::vector<double> totals(axis.to);
        Tensor sum;
        for (Int tap = 1 - reach; tap <= reach; ++tap) {
            std::vector<Int> positions(axis.to);
            std::vector<double> weights(axis.to);
            for (Int i = 0; i < axis.to; ++i) {
                const double source = sourceOf(axis, i);
                const double neighbour = std::floor(source) + static_cast<double>(tap);
                positions[i] = clamped(neighbour, axis);
                const bool isLeftOut = excludesOutside_ && static_cast<double>(positions[i]) != neighbour;
                weights[i] = isLeftOut ? 0 : weightAt(std::abs(neighbour - source) * stretch);
                totals[i] += weights[i];
            }
            const Tensor neighbours = aten("index_select", x, axis.axis, positionsOf(positions));
            const Tensor term = aten("mul.Tensor", neighbours, along(x, axis, dtype, weights));
            sum = sum ? aten("add.Tensor", sum, term) : term;
        }
        return aten("div.Tensor", sum, along(x, axis, dtype, totals));
    }

    Tensor extrapolated(const Tensor& x, const Axis& axis) const {
        std::vector<double> isOutside(axis.to);
        for (Int i = 0; i < axis.to; ++i) {
            const double source = sourceOf(axis, i);
            isOutside[i] = source < 0 || source > static_cast<double>(axis.from - 1) ? 1 : 0;
        }
        return aten("masked_fill.Scalar", x, along(x, axis, DType::Bool, isOutside),
                    op_.attribute("extrapolation_value", 0.0));
    }

    Op op_;
    Int mode_;
    Int coordinates_;
    Int rounding_;
    bool antialiases_;
    bool excludesOutside_;
    double cubicCoefficient_;
    std::vector<Axis> axes_;
};

} // namespace

void addResize(Lowerings& table) {
    table.add("Resize", [](Op op) { return Resize(op).run(); }, 1);
}

} // namespace retrograde::exported::onnx
