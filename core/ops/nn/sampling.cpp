// Reading an image at the points of a grid.

#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/support.h"
#include "core/ops/support/reference.h"

namespace retrograde::nn {
namespace {

/// Samples along one dimension of the image. Tensors have the shape [batch, 1, points].
class SampledAxis {
public:
    enum Interpolation : std::uint8_t { kLinear, kNearest, kCubic };
    enum Padding : std::uint8_t { kZeros, kBorder, kReflection };
    struct Neighbour {
        Tensor index;
        Tensor weight;
    };

    SampledAxis(const Arguments& op, Int size)
        : size_(static_cast<double>(size)), interpolation_(op["interpolation_mode"].integer()),
          padding_(op["padding_mode"].integer()), alignsCorners_(op["align_corners"].boolean()) {}

    /// `coordinate` runs from -1 to 1 across the image.
    std::vector<Neighbour> neighboursOf(const Tensor& coordinate) const {
        const Tensor pixel = alignsCorners_ ? (coordinate + 1) * ((size_ - 1) / 2) : ((coordinate + 1) * size_ - 1) / 2;
        if (interpolation_ == kNearest) {
            return {at(aten("round", padded(pixel)), aten("ones_like", pixel))};
        }
        const Tensor position = interpolation_ == kCubic ? pixel : padded(pixel);
        const Tensor below = aten("floor", aten("detach", position));
        const Tensor t = position - below;
        if (interpolation_ == kLinear) {
            return {at(below, 1 - t), at(below + 1, t)};
        }
        constexpr double a = -0.75;
        const auto near = [](const Tensor& x) { return ((a + 2) * x - (a + 3)) * x * x + 1; };
        const auto far = [](const Tensor& x) { return ((a * x - 5 * a) * x + 8 * a) * x - 4 * a; };
        return {at(padded(below - 1), far(t + 1)), at(padded(below), near(t)), at(padded(below + 1), near(1 - t)),
                at(padded(below + 2), far(2 - t))};
    }

private:
    Tensor padded(Tensor pixel) const {
        if (padding_ == kZeros) {
            return pixel;
        }
        const double low = alignsCorners_ ? 0 : -0.5;
        if (const double span = alignsCorners_ ? size_ - 1 : size_; padding_ == kReflection && span > 0) {
            pixel = low + span - aten("abs", aten("remainder.Scalar", pixel - low, 2 * span) - span);
        }
        // On the border itself PyTorch gives no gradient.
        const Tensor clamped = aten("clamp", pixel, 0, size_ - 1);
        return where(aten("logical_and", gt(pixel, 0), lt(pixel, size_ - 1)), clamped, aten("detach", clamped));
    }

    Neighbour at(const Tensor& pixel, const Tensor& weight) const {
        const Tensor isInside = aten("logical_and", ge(pixel, 0), le(pixel, size_ - 1));
        return {to(keptWhere(isInside, aten("detach", pixel)), DType::Int64), keptWhere(isInside, weight)};
    }

    double size_;
    Int interpolation_;
    Int padding_;
    bool alignsCorners_;
};

Tensors sampleGrid(const Arguments& op) {
    const Tensor& input = op.tensor("input");
    const Tensor& grid = op.tensor("grid");
    const Int rank = op.schema().name.starts_with("grid_sampler_2d") ? 2 : 3;
    floatingType(op, {"input", "grid"});
    require(input.dim() == rank + 2 && grid.dim() == rank + 2 && grid.size(-1) == rank &&
                grid.size(0) == input.size(0) && numel(trailing(input.sizes(), rank)) > 0,
            "grid_sample cannot read an input of shape {} at a grid of shape {}", input.sizes(), grid.sizes());
    const Shape image(grid.sizes().begin() + 1, grid.sizes().end() - 1);
    const Tensor points = reshape(grid, {input.size(0), 1, numel(image), rank});
    std::vector<SampledAxis::Neighbour> corners{{}};
    for (Int d = 0; d < rank; ++d) {
        std::vector<SampledAxis::Neighbour> finer;
        const Int size = input.size(d + 2);
        for (const auto& [index, weight] :
             SampledAxis(op, size).neighboursOf(aten("select.int", points, 3, rank - 1 - d))) {
            for (const SampledAxis::Neighbour& outer : corners) {
                finer.push_back(d == 0 ? SampledAxis::Neighbour{index, weight}
                                       : SampledAxis::Neighbour{aten("mul.Tensor", outer.index, size) + index,
                                                                outer.weight * weight});
            }
        }
        corners = std::move(finer);
    }
    const Tensor planes = aten("flatten.using_ints", input, 2);
    Tensor total;
    for (const auto& [index, weight] : corners) {
        const Tensor term =
            aten("gather", planes, 2, expand(index, {input.size(0), input.size(1), numel(image)})) * weight;
        total = total ? total + term : term;
    }
    return {reshape(contiguous(total), joined(leading(input.sizes(), 2), image))};
}

Tensors affineGrid(const Arguments& op) {
    const Tensor& theta = op.tensor("theta");
    const Shape sizes = op["size"].shape();
    const Int rank = std::ssize(sizes) - 2;
    require((rank == 2 || rank == 3) && theta.sizes() == Shape({sizes[0], rank, rank + 1}),
            "affine_grid cannot make a grid of size {} from theta of shape {}", sizes, theta.sizes());
    const Shape image = trailing(sizes, rank);
    Value::List coordinates;
    for (Int d = rank; d-- > 0;) {
        const auto size = static_cast<double>(image[d]);
        const Tensor steps = aten("arange", image[d], floatingType(op, {"theta"})) * 2 - (size - 1);
        const Tensor line = steps / (op["align_corners"].boolean() && size > 1 ? size - 1 : size);
        coordinates.push_back(expand(reshape(line, joined({image[d]}, Shape(rank - 1 - d, 1))), image));
    }
    coordinates.push_back(aten("ones_like", coordinates.front()));
    const Tensor base = reshape(aten("stack", coordinates, -1), {numel(image), rank + 1});
    return {reshape(contiguous(aten("matmul", base, aten("transpose.int", theta, 1, 2))),
                    joined(joined({sizes[0]}, image), {rank}))};
}

} // namespace

void defineSampling(Registry& registry) {
    registry.op("grid_sampler(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners)")
        .composite([](const Arguments& op) {
            return call(op.tensor("input").dim() == 5 ? "grid_sampler_3d" : "grid_sampler_2d", op.values());
        });
    for (const int rank : {2, 3}) {
        ops::defineByReference(
            registry,
            {fmt::format("grid_sampler_{}d(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool "
                         "align_corners)",
                         rank),
             fmt::format("GridSampler{}DBackward0", rank), "input grid", "grid input", sampleGrid,
             rank == 2 ? "real(1,2,3,4), real(1,2,3,2), 2, 2, False" : "real(1,1,2,3,2), unit(1,2,1,2,3), 0, 1, True"});
    }
    ops::defineByReference(registry, {"affine_grid_generator(Tensor theta, SymInt[] size, bool align_corners)",
                                      "AffineGridGeneratorBackward0", "theta", "", affineGrid,
                                      "real(2,2,3), [2, 1, 2, 3], False"});
}

} // namespace retrograde::nn
