// Composites that come down to matrix products. See Note [Order of ops].
#include "core/ops/nn/einsum.h"
#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/support.h"

#include <algorithm>

namespace retrograde::nn {
namespace {

/// Whether to merge the batch of the larger operand into its rows and run one `mm`.
bool shouldFold(const Tensor& a, const Tensor& b) {
    const Tensor& large = a.dim() >= b.dim() ? a : b;
    const Tensor& small = a.dim() >= b.dim() ? b : a;
    if (large.dim() < 3 || small.dim() > 2) {
        return false;
    }
    // Folding may cost a copy, but spares backward a gradient for each item of the batch.
    if (small.requiresGrad()) {
        return true;
    }
    if (a.dim() == 2) {
        return false;
    }
    Layout layout = large.layout();
    if (a.dim() < b.dim()) {
        std::swap(layout.sizes[layout.dim() - 2], layout.sizes.back());
        std::swap(layout.strides[layout.dim() - 2], layout.strides.back());
    }
    for (Int d = 0; d + 2 < layout.dim(); ++d) {
        if (layout.strides[d] != layout.strides[d + 1] * layout.sizes[d + 1]) {
            return layout.numel() == 0;
        }
    }
    return true;
}

Tensor foldedProduct(const Tensor& a, const Tensor& b) {
    const bool swaps = b.dim() > a.dim();
    const Tensor large = swaps ? transposed(b) : a;
    const Tensor small = !swaps ? b : a.dim() == 2 ? aten("t", a) : a;
    const Shape rows = leading(large.sizes(), large.dim() - 1);
    const Tensor folded = reshape(large, {numel(rows), large.size(-1)});
    if (small.dim() == 1) {
        return aten("_unsafe_view", aten("mv", folded, small), rows);
    }
    const Tensor result = aten("_unsafe_view", aten("mm", folded, small), joined(rows, {small.size(1)}));
    return swaps ? contiguous(transposed(result)) : result;
}

Tensor batchedProduct(const Tensor& a, const Tensor& b) {
    const auto batchOf = [](const Tensor& x) { return leading(x.sizes(), std::max<Int>(x.dim() - 2, 0)); };
    const Shape batch = broadcastShapes(batchOf(a), batchOf(b));
    const auto flattened = [&](const Tensor& x, const Shape& item) {
        return reshape(aten("expand", x, joined(batch, item)), joined({numel(batch)}, item));
    };
    const Tensor left = flattened(a, {a.dim() > 1 ? a.size(-2) : 1, a.size(-1)});
    const Shape sizes = a.dim() > 1 ? joined(batch, {a.size(-2)}) : batch;
    if (b.dim() == 1) {
        return aten("_unsafe_view", squeeze(aten("bmm", left, unsqueeze(flattened(b, b.sizes()), 2)), -1), sizes);
    }
    return aten("_unsafe_view", aten("bmm", left, flattened(b, trailing(b.sizes(), 2))), joined(sizes, {b.size(-1)}));
}

Tensor matmul(const Tensor& a, const Tensor& b) {
    require(a.dim() > 0 && b.dim() > 0, "matmul needs at least one dimension on each side, but got shapes {} and {}",
            a.sizes(), b.sizes());
    const Int inner = b.size(b.dim() > 1 ? -2 : 0);
    require(a.size(-1) == inner,
            "matmul: shapes {} and {} cannot be multiplied, since the inner sizes {} and {} differ", a.sizes(),
            b.sizes(), a.size(-1), inner);
    if (a.dim() <= 2 && b.dim() == 1) {
        return aten(a.dim() == 1 ? "dot" : "mv", a, b);
    }
    if (a.dim() <= 2 && b.dim() == 2) {
        return a.dim() == 2 ? aten("mm", a, b) : aten("squeeze_.dim", aten("mm", unsqueeze(a, 0), b), 0);
    }
    if (shouldFold(a, b)) {
        return foldedProduct(a, b);
    }
    if (a.dim() == 3 && b.dim() == 3 && a.size(0) != b.size(0)) {
        if (a.size(0) == 1 && a.requiresGrad()) {
            return matmul(squeeze(a, 0), b);
        }
        if (b.size(0) == 1 && b.requiresGrad()) {
            return matmul(a, squeeze(b, 0));
        }
    }
    return batchedProduct(a, b);
}

Tensor linear(const Arguments& op) {
    const Tensor& input = op.tensor("input");
    const Tensor& weight = op.tensor("weight");
    const Tensor& bias = op.tensor("bias");
    require(input.dim() > 0 && weight.dim() > 0 && input.size(-1) == weight.size(-1),
            "linear: an input of shape {} and a weight of shape {} cannot be multiplied; their last sizes must agree",
            input.sizes(), weight.sizes());
    if (bias && input.dim() == 2) {
        return aten("addmm", bias, input, aten("t", weight));
    }
    if (bias && input.isContiguous() &&
        (input.dim() == 3 || bias.dim() == 1 ||
         bias.dim() - std::count(bias.sizes().begin(), bias.sizes().end(), 1) == 1)) {
        const Shape rows = leading(input.sizes(), input.dim() - 1);
        const Tensor flat = view(input, {numel(rows), input.size(-1)});
        const Tensor result = aten("addmm", bias, flat, aten("t", weight));
        return view(result, joined(rows, {result.size(1)}));
    }
    const Tensor result = matmul(input, aten("t", weight));
    return bias ? aten("add_.Tensor", result, bias) : result;
}

Shape otherDimensions(const Tensor& x, const Shape& dimensions) {
    Shape others;
    for (Int d = 0; d < x.dim(); ++d) {
        if (std::find(dimensions.begin(), dimensions.end(), d) == dimensions.end()) {
            others.push_back(d);
        }
    }
    return others;
}

Shape sizesAt(const Tensor& x, Shape dimensions) {
    for (Int& d : dimensions) {
        d = x.size(d);
    }
    return dimensions;
}

Tensor tensordot(Tensor a, Tensor b, Shape aDimensions, Shape bDimensions) {
    require(aDimensions.size() == bDimensions.size(),
            "tensordot needs as many dimensions of each side, but got {} and {}", aDimensions, bDimensions);
    Int inner = 1;
    for (std::size_t i = 0; i < aDimensions.size(); ++i) {
        const Int aSize = a.size(aDimensions[i] = wrapDim(aDimensions[i], a.dim()));
        const Int bSize = b.size(bDimensions[i] = wrapDim(bDimensions[i], b.dim()));
        if (bSize == 1) {
            a = sum(a, {aDimensions[i]}, true);
        } else if (aSize == 1) {
            b = sum(b, {bDimensions[i]}, true);
        } else {
            require(aSize == bSize, "tensordot cannot contract sizes {} and {}", aSize, bSize);
            inner *= aSize;
        }
    }
    const Shape aKept = otherDimensions(a, aDimensions);
    const Shape bKept = otherDimensions(b, bDimensions);
    const Shape sizes = joined(sizesAt(a, aKept), sizesAt(b, bKept));
    const Shape aOrder = joined(aKept, aDimensions);
    const Shape bOrder = joined(bDimensions, bKept);
    if (numel(sizes) == 1) {
        const Tensor left = permute(a, aOrder);
        const Tensor right = permute(b, bOrder);
        if (left.isContiguous() && right.isContiguous()) {
            const Tensor flatRight = aten("flatten.using_ints", right);
            return reshape(aten("dot", aten("flatten.using_ints", left), flatRight), sizes);
        }
        const Tensor squeezedRight = aten("squeeze", right);
        return reshape(aten("sum", aten("squeeze", left) * squeezedRight), sizes);
    }
    const Tensor left = reshape(permute(a, aOrder), {numel(sizesAt(a, aKept)), inner});
    const Tensor right = reshape(permute(b, bOrder), {inner, numel(sizesAt(b, bKept))});
    return reshape(aten("mm", left, right), sizes);
}

Tensor inner(const Arguments& op) {
    const Tensor& a = op.tensor("self");
    const Tensor& b = op.tensor("other");
    if (a.dim() == 0 || b.dim() == 0) {
        return a * b;
    }
    require(a.size(-1) == b.size(-1), "inner: the last sizes of {} and {} differ", a.sizes(), b.sizes());
    return tensordot(a, b, {-1}, {-1});
}

} // namespace

void defineContractions(Registry& registry) {
    for (const char* schema : {"matmul(Tensor self, Tensor other)", "linalg_matmul(Tensor self, Tensor other)"}) {
        registry.op(schema).composite(
            [](const Arguments& op) { return matmul(op.tensor("self"), op.tensor("other")); });
    }
    registry.op("linear(Tensor input, Tensor weight, Tensor? bias=None)").composite(linear);
    registry.op("inner(Tensor self, Tensor other)").composite(inner);
    registry.op("tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other)")
        .composite([](const Arguments& op) {
            return tensordot(op.tensor("self"), op.tensor("other"), op["dims_self"].shape(), op["dims_other"].shape());
        });
    registry.op("einsum(str equation, Tensor[] tensors, *, int[]? path=None)").composite([](const Arguments& op) {
        return einsum(op["equation"].string(), op["tensors"].tensors(), op["path"].shape());
    });
}

} // namespace retrograde::nn
