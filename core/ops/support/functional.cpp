#include "core/ops/support/functional.h"

namespace retrograde::ops {
namespace {

Tensor filledLike(const Tensor& a, double value) {
    return aten("fill_.Scalar", aten("empty_like", a), value);
}

} // namespace

Tensor operator-(const Tensor& a) {
    return aten("neg", a);
}

Tensor operator+(const Tensor& a, const Tensor& b) {
    return aten("add.Tensor", a, b);
}

Tensor operator-(const Tensor& a, const Tensor& b) {
    return aten("sub.Tensor", a, b);
}

Tensor operator*(const Tensor& a, const Tensor& b) {
    return aten("mul.Tensor", a, b);
}

Tensor operator/(const Tensor& a, const Tensor& b) {
    return aten("div.Tensor", a, b);
}

Tensor operator+(const Tensor& a, double b) {
    return aten("add.Scalar", a, b);
}

Tensor operator-(const Tensor& a, double b) {
    return aten("sub.Scalar", a, b);
}

Tensor operator*(const Tensor& a, double b) {
    return aten("mul.Scalar", a, b);
}

Tensor operator/(const Tensor& a, double b) {
    return aten("div.Scalar", a, b);
}

Tensor operator+(double a, const Tensor& b) {
    return b + a;
}

Tensor operator-(double a, const Tensor& b) {
    return aten("sub_.Tensor", filledLike(b, a), b);
}

Tensor operator*(double a, const Tensor& b) {
    return b * a;
}

Tensor operator/(double a, const Tensor& b) {
    return aten("div_.Tensor", filledLike(b, a), b);
}

Tensor scaled(const Tensor& a, double factor) {
    return factor == 1 ? a : a * factor;
}

Tensor pow(const Tensor& a, double exponent) {
    return aten("pow.Tensor_Scalar", a, exponent);
}

Tensor eq(const Tensor& a, const Value& b) {
    return aten(b.isTensor() ? "eq.Tensor" : "eq.Scalar", a, b);
}

Tensor lt(const Tensor& a, const Value& b) {
    return aten(b.isTensor() ? "lt.Tensor" : "lt.Scalar", a, b);
}

Tensor le(const Tensor& a, const Value& b) {
    return aten(b.isTensor() ? "le.Tensor" : "le.Scalar", a, b);
}

Tensor gt(const Tensor& a, const Value& b) {
    return aten(b.isTensor() ? "gt.Tensor" : "gt.Scalar", a, b);
}

Tensor ge(const Tensor& a, const Value& b) {
    return aten(b.isTensor() ? "ge.Tensor" : "ge.Scalar", a, b);
}

Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b) {
    return aten("where.self", condition, a, b);
}

Tensor keptWhere(const Tensor& condition, const Tensor& a) {
    return where(condition, a, scalarTensor(0, a.dtype()));
}

Tensor zeroedWhere(const Tensor& condition, const Tensor& a) {
    return aten("masked_fill.Scalar", a, condition, 0);
}

Tensor zeroInPlaceWhere(const Tensor& condition, const Tensor& a) {
    return aten("masked_fill_.Scalar", a, condition, 0);
}

Tensor zeros(const Shape& sizes, DType dtype) {
    return aten("zeros", sizes, dtype);
}

Tensor zerosLike(const Tensor& a) {
    return aten("zeros_like", a);
}

Tensor scalarTensor(const Value& number, DType dtype) {
    return aten("scalar_tensor", number, dtype);
}

Tensor to(const Tensor& a, DType dtype) {
    return a.dtype() == dtype ? a : aten("_to_copy", a, dtype);
}

Tensor contiguous(const Tensor& a) {
    return a.isContiguous() ? a : aten("clone", a, "contiguous_format");
}

Tensor reshape(const Tensor& a, const Shape& sizes) {
    return aten("reshape", a, sizes);
}

Tensor expand(const Tensor& a, const Shape& sizes) {
    return aten("expand", a, sizes);
}

Tensor unsqueeze(const Tensor& a, std::int64_t dim) {
    return aten("unsqueeze", a, dim);
}

Tensor narrow(const Tensor& a, std::int64_t dim, std::int64_t start, std::int64_t length) {
    return aten("slice.Tensor", a, dim, start, start + length);
}

Tensor paddedAlong(const Tensor& a, std::int64_t dim, std::int64_t before, std::int64_t after, const Value& value) {
    Shape lastFirst(2 * (a.dim() - 1 - wrapDim(dim, a.dim())), 0);
    lastFirst.insert(lastFirst.end(), {before, after});
    return aten("constant_pad_nd", a, lastFirst, value);
}

Tensor sum(const Tensor& a, const Shape& dims, bool keepdim) {
    return aten("sum.dim_IntList", a, dims, keepdim);
}

Tensor sumTo(const Tensor& a, const Shape& sizes) {
    if (sizes.empty()) {
        return aten("sum", a);
    }
    const std::int64_t leading = a.dim() - std::ssize(sizes);
    Shape dims;
    for (std::int64_t d = 0; d < a.dim(); ++d) {
        if (d < leading || (sizes[d - leading] == 1 && a.size(d) != 1)) {
            dims.push_back(d);
        }
    }
    const Tensor summed = dims.empty() ? a : sum(a, dims, true);
    return leading > 0 ? aten("view", summed, sizes) : summed;
}

} // namespace retrograde::ops
