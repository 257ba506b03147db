// The three kernels to which all of torch.fft comes down.

#include "core/decompositions/decompositions.h"
#include "core/ops/complex/numbers.h"
#include "core/ops/families.h"
#include "core/ops/support/reference.h"
#include "core/ops/support/strides.h"

#include <cmath>

namespace retrograde::ops {
namespace {

Shape transformedDims(const Arguments& op) {
    const Tensor& self = op.tensor("self");
    const Shape dims = wrapDims(op["dim"].shape(), self.dim());
    if (realTypeOf(self.dtype()) != DType::Float32 && realTypeOf(self.dtype()) != DType::Float64) {
        throw Unsupported(fmt::format("a Fourier transform of {}", dtypeName(self.dtype())));
    }
    if (self.dim() == 0 || dims.empty() || self.numel() == 0 ||
        isComplex(self.dtype()) == (op.schema().name == "_fft_r2c")) {
        refuse("{} cannot transform {} {} along {}", op.schema().name, dtypeName(self.dtype()), shapeText(self.sizes()),
               shapeText(dims));
    }
    return dims;
}

/// `normalization` is 0 for none, 1 to divide by the root of the length, and 2 to divide by the length.
Array transformed(const Array& input, const Shape& dims, std::int64_t normalization, bool forward) {
    const Array result = Array::empty(input.sizes, DType::Complex128);
    copyInto(result, input);
    for (const std::int64_t dim : dims) {
        Shape order = allDims(input.dim());
        std::swap(order[dim], order.back());
        const Array lines = result.viewed(permuted(result, order));
        std::vector<Complex> values = complexValues(lines, lines.sizes);
        decompositions::fourier(values, input.sizes[dim], !forward);
        const double divisor = std::pow(static_cast<double>(input.sizes[dim]), static_cast<double>(normalization) / 2);
        for (Complex& value : values) {
            value /= divisor;
        }
        storeComplex(lines, values);
    }
    return result;
}

void complexToComplex(OpCall& op) {
    const Array self = op.array("self");
    const Shape dims = transformedDims(op);
    const Array result = op.output(self.sizes, self.dtype);
    if (op.hasValues()) {
        copyInto(result, transformed(self, dims, op["normalization"].integer(), op["forward"].boolean()));
    }
}

void realToComplex(OpCall& op) {
    const Array self = op.array("self");
    const Shape dims = transformedDims(op);
    Shape sizes = self.sizes;
    if (op["onesided"].boolean()) {
        sizes[dims.back()] = sizes[dims.back()] / 2 + 1;
    }
    const Array result = op.output(sizes, complexTypeOf(self.dtype));
    if (op.hasValues()) {
        const Array whole = transformed(self, dims, op["normalization"].integer(), true);
        copyInto(result, whole.viewed(narrowed(whole, dims.back(), 0, sizes[dims.back()])));
    }
}

Tensor withLength(const Tensor& tensor, std::int64_t dim, std::int64_t length) {
    return paddedAlong(tensor, dim, 0, length - tensor.size(dim), 0);
}

/// In half of a spectrum, each frequency but the first, and the last of an even length, stands for two.
Tensor withMirrorsCounted(const Tensor& half, std::int64_t dim, std::int64_t length) {
    Tensor counted = aten("clone", half);
    if (const std::int64_t mirrored = length - half.size(dim); mirrored > 0) {
        aten("mul_.Tensor", narrow(counted, dim, 1, mirrored), 2);
    }
    return counted;
}

Tensors complexToReal(const Arguments& op) {
    const Shape dims = transformedDims(op);
    const std::int64_t length = op["last_dim_size"].integer();
    if (length < 1) {
        refuse("an inverse Fourier transform needs a length of 1 or more, but got {}", length);
    }
    const Tensor half =
        withMirrorsCounted(withLength(op.tensor("self"), dims.back(), length / 2 + 1), dims.back(), length);
    return {contiguous(
        aten("real", aten("_fft_c2c", withLength(half, dims.back(), length), dims, op["normalization"], false)))};
}

Tensor realToComplexGradient(Node n) {
    const std::int64_t last = wrapDims(n["dim"].shape(), n.grad().dim()).back();
    return aten("real", aten("_fft_c2c", withLength(n.grad(), last, n.sizes("self")[last]), n["dim"],
                             n["normalization"], false));
}

Tensor complexToRealGradient(Node n) {
    const std::int64_t last = wrapDims(n["dim"].shape(), n.grad().dim()).back();
    const Tensor half =
        withMirrorsCounted(aten("_fft_r2c", n.grad(), n["dim"], n["normalization"], true), last, n.grad().size(last));
    return withLength(half, last, n.sizes("self")[last]);
}

} // namespace

void defineFourierOps(Registry& registry) {
    registry.op("_fft_c2c(Tensor self, SymInt[] dim, int normalization, bool forward)")
        .forward(complexToComplex)
        .takesComplex()
        .node("FftC2CBackward0", {"self"})
        .derivative(selfFormula(
            [](Node n) { return aten("_fft_c2c", n.grad(), n["dim"], n["normalization"], !n["forward"].boolean()); }));
    registry.op("_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided)")
        .forward(realToComplex)
        .takesComplex()
        .node("FftR2CBackward0", {"self"})
        .saves("self")
        .derivative(selfFormula(realToComplexGradient));
    registry.op("_fft_c2r(Tensor self, int[] dim, int normalization, SymInt last_dim_size)")
        .forward([](OpCall& op) { outputResults(op, complexToReal); })
        .takesComplex()
        .node("FftC2RBackward0", {"self"})
        .derivative(selfFormula(complexToRealGradient));
}

} // namespace retrograde::ops
