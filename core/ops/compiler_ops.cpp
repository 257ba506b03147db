#include "core/ops/compiler_ops.h"

#include "core/ops/support/definition.h"

namespace retrograde {
namespace ops {
namespace {

/// The indices of a masked access may be out of range where the mask is off.
Value::List clampedIndices(const Arguments& op) {
    Value::List indices = op["indices"].tensors();
    for (std::int64_t dim = 0; dim < std::ssize(indices); ++dim) {
        const std::int64_t size = op.tensor("self").size(dim);
        indices[dim] = indices[dim] ? aten("clamp", indices[dim], -size, size - 1) : Tensor();
    }
    return indices;
}

/// Where each window of a pooling starts along one dimension, shaped to broadcast against its results.
Tensor windowStarts(const Arguments& op, const Tensor& results, std::size_t dim) {
    const std::size_t dims = op["kernel_size"].integers().size();
    Shape sizes(dims - dim, 1);
    sizes[0] = results.size(static_cast<std::int64_t>(dim) - static_cast<std::int64_t>(dims));
    const Tensor positions = aten("mul.Scalar", aten("arange", sizes[0]), op["stride"].integers()[dim]);
    return reshape(aten("sub.Scalar", positions, op["padding"].integers()[dim]), sizes);
}

void requirePooling(const Arguments& op, std::size_t inputDims) {
    const std::size_t dims = op["kernel_size"].integers().size();
    const auto fits = [&](std::string_view name) { return op[name].integers().size() == dims; };
    if (dims < 2 || dims > 3 || inputDims < dims || !fits("stride") || !fits("padding") || !fits("dilation")) {
        refuse("{} needs two or three sizes for each of its settings", op.schema().name);
    }
}

Tensor dividedDown(const Tensor& integers, std::int64_t divisor) {
    return aten("div.Scalar_mode", integers, divisor, "floor");
}

/// Inductor keeps the place of each maximum within its window, in one byte.
Tensors poolWithOffsets(const Arguments& op) {
    const Tensor& self = op.tensor("self");
    const Shape kernel = op["kernel_size"].shape();
    requirePooling(op, self.sizes().size());
    const Tensors pooled = atenAll(kernel.size() == 2 ? "max_pool2d_with_indices" : "max_pool3d_with_indices", self,
                                   kernel, op["stride"], op["padding"], op["dilation"], op["ceil_mode"]);
    Tensor rest = pooled[1];
    Tensor offsets = zerosLike(rest);
    std::int64_t weight = 1;
    for (std::size_t dim = kernel.size(); dim-- > 0; weight *= kernel[dim]) {
        const std::int64_t size = self.sizes()[self.sizes().size() - kernel.size() + dim];
        const Tensor within = aten("remainder.Scalar", rest, size) - windowStarts(op, rest, dim);
        offsets = offsets + aten("mul.Scalar", dividedDown(within, op["dilation"].integers()[dim]), weight);
        rest = dividedDown(rest, size);
    }
    return {pooled[0], to(offsets, DType::Int8)};
}

Tensor offsetsToIndices(const Arguments& op) {
    const Shape kernel = op["kernel_size"].shape();
    const Shape sizes = op["input_size"].shape();
    requirePooling(op, sizes.size());
    Tensor rest = to(op.tensor("offsets"), DType::Int64);
    Tensor indices = zerosLike(rest);
    std::int64_t weight = 1;
    for (std::size_t dim = kernel.size(); dim-- > 0; weight *= sizes[dim]) {
        const Tensor within =
            aten("mul.Scalar", aten("remainder.Scalar", rest, kernel[dim]), op["dilation"].integers()[dim]);
        indices = indices + aten("mul.Scalar", within + windowStarts(op, rest, dim), weight);
        rest = dividedDown(rest, kernel[dim]);
    }
    return indices;
}

Tensor withStrides(const Arguments& op) {
    const Tensor& self = op.tensor("input");
    const Shape strides = op["stride"].shape();
    const Layout wanted{self.sizes(), strides, 0, self.dtype()};
    const bool isSettled = self.strides() == strides || strides.size() != self.sizes().size() || !wanted.isDense();
    return isSettled ? self : aten("copy_", aten("empty_strided", self.sizes(), strides, self.dtype()), self);
}

void defineDraws(Registry& registry) {
    // Their numbers come from a stream that only the generated code has.
    const auto unknown = [](OpCall& op, const Shape& sizes, DType dtype) {
        op.setOutput(Array::shapeOnly(Layout::contiguous(sizes, dtype)));
    };
    registry.op("prims::inductor_seeds(int count, Device device)").tag(kRandom).forward([unknown](OpCall& op) {
        unknown(op, {op["count"].integer()}, DType::Int64);
    });
    registry.op("prims::inductor_lookup_seed(Tensor seeds, int index)").composite([](const Arguments& op) {
        return aten("clone", aten("select.int", op.tensor("seeds"), 0, op["index"]));
    });
    registry.op("prims::inductor_random(int[] size, Tensor seed, str mode, ScalarType? align_dtype=None)")
        .tag(kRandom)
        .forward([unknown](OpCall& op) { unknown(op, op["size"].shape(), DType::Float32); });
}

void defineUncheckedIndexing(Registry& registry) {
    registry.op("_unsafe_index.Tensor(Tensor self, Tensor?[] indices)").composite([](const Arguments& op) {
        return aten("index.Tensor", op["self"], op["indices"]);
    });
    registry.op("_unsafe_index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False)")
        .composite([](const Arguments& op) { return call("index_put", op.values()); });
    registry.op("_unsafe_masked_index(Tensor self, Tensor mask, Tensor?[] indices, Scalar fill)")
        .composite([](const Arguments& op) {
            const Tensor taken = aten("index.Tensor", op["self"], clampedIndices(op));
            return aten("masked_fill.Scalar", taken, aten("logical_not", op["mask"]), op["fill"]);
        });
    registry.op("_unsafe_masked_index_put_accumulate(Tensor self, Tensor mask, Tensor?[] indices, Tensor values)")
        .composite([](const Arguments& op) {
            return aten("index_put", op["self"], clampedIndices(op), keptWhere(op.tensor("mask"), op.tensor("values")),
                        true);
        });
}

void definePrimitives(Registry& registry) {
    registry.op("prims::convert_element_type(Tensor a, ScalarType dtype)").composite([](const Arguments& op) {
        return aten("_to_copy", op["a"], op["dtype"]);
    });
    registry.op("prims::iota(int length, int start, int step, ScalarType dtype, Device device, bool requires_grad)")
        .composite([](const Arguments& op) {
            const Tensor counts = aten("arange", op["length"], op["dtype"]);
            return aten("add.Scalar", aten("mul.Scalar", counts, op["step"]), op["start"]);
        });
    registry.op("prims::fma(Tensor a, Tensor b, Tensor c)").composite([](const Arguments& op) {
        return aten("addcmul", op["c"], op["a"], op["b"]);
    });
    registry.op("prims::rev(Tensor a, int[] dims)").composite([](const Arguments& op) {
        return call("flip", op.values());
    });
    registry.op("prims::prepare_softmax_online(Tensor a, int dim)").compositeAll([](const Arguments& op) {
        const Shape dims{op["dim"].integer()};
        const Tensor largest = aten("amax", op["a"], dims, true);
        return Tensors{largest, sum(aten("exp", op.tensor("a") - largest), dims, true)};
    });
    registry.op("prims::inductor_force_stride_order(Tensor input, int[] stride)").composite(withStrides);
    registry
        .op("prims::_low_memory_max_pool_with_offsets(Tensor self, int[] kernel_size, int[] stride, int[] padding, "
            "int[] dilation, bool ceil_mode)")
        .compositeAll(poolWithOffsets);
    registry
        .op("prims::_low_memory_max_pool_offsets_to_indices(Tensor offsets, int[] kernel_size, int[] input_size, "
            "int[] stride, int[] padding, int[] dilation)")
        .composite(offsetsToIndices);
}

} // namespace
} // namespace ops

const Registry& compilerOps() {
    static const Registry registry = [] {
        Registry all;
        ops::defineDraws(all);
        ops::defineUncheckedIndexing(all);
        ops::definePrimitives(all);
        return all;
    }();
    return registry;
}

} // namespace retrograde
