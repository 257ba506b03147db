// What `torch.fft` is called by. Each fits its input to the sizes asked for, and runs one of the three kernels.
#include "core/ops/families.h"
#include "core/ops/support/definition.h"
#include "core/ops/support/strides.h"

#include <algorithm>

namespace retrograde::ops {
namespace {

struct Transform {
    const char* name;
    bool isForward;
    /// One side is real, so the other keeps half of its last dimension.
    bool isOneSided;
};

/// The kernels divide by the number of elements, to the power of half of this.
std::int64_t normalizationOf(const Value& norm, bool isForward) {
    const std::string name = norm.isNone() ? "backward" : norm.string();
    if (name == "ortho") {
        return 1;
    }
    if (name != "forward" && name != "backward") {
        refuse("Invalid normalization mode: {}", name);
    }
    return (name == "forward") == isForward ? 2 : 0;
}

Tensor fitted(Tensor x, const Shape& dims, const Shape& sizes) {
    Shape pads(2 * x.dim(), 0);
    for (std::size_t i = 0; i < dims.size(); ++i) {
        if (sizes[i] < x.size(dims[i])) {
            x = aten("slice.Tensor", x, dims[i], 0, sizes[i]);
        }
        pads[2 * (x.dim() - 1 - dims[i]) + 1] = sizes[i] - x.size(dims[i]);
    }
    return pads == Shape(pads.size(), 0) ? x : aten("constant_pad_nd", x, pads, 0);
}

/// A size of -1 is left to the input.
Tensor transformed(const Transform& transform, const Arguments& op, const Shape& given, Shape sizes,
                   bool isOneDimensional) {
    Tensor x = op.tensor("self");
    const Shape dims = wrapDims(given, x.dim());
    if (dims.empty() || dims.size() != sizes.size() || x.dim() == 0) {
        refuse("{} needs as many sizes as dimensions, and at least one", op.schema().name);
    }
    const bool givesReal = transform.isOneSided && !transform.isForward;
    for (std::size_t i = 0; i < dims.size(); ++i) {
        if (sizes[i] == -1) {
            sizes[i] = givesReal && i + 1 == dims.size() ? 2 * (x.size(dims[i]) - 1) : x.size(dims[i]);
        }
        if (sizes[i] < 1) {
            refuse("Invalid number of data points ({}) specified", sizes[i]);
        }
    }
    const std::int64_t normalization = normalizationOf(op["norm"], transform.isForward);
    const bool takesReal = transform.isOneSided ? transform.isForward : isOneDimensional && !isComplex(x.dtype());
    if (!isDifferentiable(x.dtype())) {
        x = to(x, DType::Float32);
    }
    if (takesReal) {
        const Tensor result = aten("_fft_r2c", fitted(x, dims, sizes), dims, normalization, transform.isOneSided);
        return transform.isForward ? result : aten("conj", result);
    }
    x = to(x, promoteTypes(x.dtype(), DType::Complex64));
    if (!givesReal) {
        return aten("_fft_c2c", fitted(x, dims, sizes), dims, normalization, transform.isForward);
    }
    const std::int64_t length = std::exchange(sizes.back(), sizes.back() / 2 + 1);
    return aten("_fft_c2r", fitted(x, dims, sizes), dims, normalization, length);
}

void defineTransform(Registry& registry, const Transform& transform) {
    const auto overMany = [transform](const Arguments& op) {
        const std::int64_t rank = op.tensor("self").dim();
        Shape dims = op["dim"].shape();
        if (op["dim"].isNone()) {
            dims = allDims(rank);
            dims.erase(dims.begin(),
                       dims.end() - (op["s"].isNone() ? rank : std::min(rank, std::ssize(op["s"].shape()))));
        }
        return transformed(transform, op, dims, op["s"].isNone() ? Shape(dims.size(), -1) : op["s"].shape(), false);
    };
    registry.op(fmt::format("fft_{}(Tensor self, SymInt? n=None, int dim=-1, str? norm=None)", transform.name))
        .composite([transform](const Arguments& op) {
            return transformed(transform, op, {op["dim"].integer()}, {op["n"].isNone() ? -1 : op["n"].integer()}, true);
        });
    registry
        .op(fmt::format("fft_{}2(Tensor self, SymInt[1]? s=None, int[1] dim=[-2,-1], str? norm=None)", transform.name))
        .composite(overMany);
    registry
        .op(fmt::format("fft_{}n(Tensor self, SymInt[1]? s=None, int[1]? dim=None, str? norm=None)", transform.name))
        .composite(overMany);
}

} // namespace

void defineFftComposites(Registry& registry) {
    constexpr Transform kTransforms[] = {
        {"fft", true, false}, {"ifft", false, false}, {"rfft", true, true}, {"irfft", false, true}};
    for (const Transform& transform : kTransforms) {
        defineTransform(registry, transform);
    }
    for (const std::int64_t roundsUp : {0, 1}) {
        registry.op(fmt::format("fft_{}fftshift(Tensor self, int[1]? dim=None)", roundsUp != 0 ? "i" : ""))
            .composite([roundsUp](const Arguments& op) {
                const Tensor& x = op.tensor("self");
                const Shape dims = op["dim"].isNone() ? allDims(x.dim()) : op["dim"].shape();
                Shape shifts;
                for (const std::int64_t dim : dims) {
                    shifts.push_back((x.size(dim) + roundsUp) / 2);
                }
                return aten("roll", x, shifts, dims);
            })
            .sample(arguments("real(3,4)"));
    }
}

} // namespace retrograde::ops
