// A view with arbitrary strides. Autograd also uses its gradient for any view whose base has been written.

#include "core/ops/families.h"
#include "core/ops/support/definition.h"
#include "core/ops/support/strides.h"

#include <algorithm>

namespace retrograde::ops {
namespace {

Layout strided(const Arguments& op) {
    const Layout& self = op.tensor("self").layout();
    const Value& offset = op["storage_offset"];
    Layout layout{op["size"].shape(), op["stride"].shape(), offset.isNone() ? self.offset : offset.integer(),
                  self.dtype};
    requireValidStrides(layout);
    return layout;
}

/// False only if no two elements can share an address.
bool mayOverlap(const Layout& layout) {
    const Shape order = outermostFirst(layout);
    std::int64_t reach = 0;
    for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
        if (layout.sizes[*dim] > 1 && layout.strides[*dim] <= reach) {
            return true;
        }
        reach += layout.strides[*dim] * (layout.sizes[*dim] - 1);
    }
    return false;
}

Tensor viewOf(const Tensor& storage, const Layout& layout) {
    return aten("as_strided", storage, layout.sizes, layout.strides, layout.offset);
}

/// Adds the gradient into a model of the storage and reads it back through the input's layout. Elements
/// of the input that share an address share its gradient equally.
Tensor stridedGradient(Tensor gradient, Layout input, Layout output) {
    if (output.numel() == 0 || input.numel() == 0) {
        return zeros(input.sizes, gradient.dtype());
    }
    for (std::int64_t d = output.dim() - 1; d >= 0; --d) {
        if (output.sizes[d] == 1 || output.strides[d] == 0) {
            gradient = output.sizes[d] == 1 ? aten("squeeze.dim", gradient, d) : sum(gradient, {d});
            output = selected(std::move(output), d, 0);
        }
    }
    const std::int64_t shared = std::min(input.offset, output.offset);
    input.offset -= shared;
    output.offset -= shared;
    const std::int64_t extent = std::max(input.extent(), output.extent());
    const Tensor storage = aten("new_zeros", gradient, Shape{extent});
    const auto addresses = [extent](const Layout& layout) {
        return reshape(viewOf(aten("arange", extent), layout), {-1});
    };
    if (mayOverlap(output)) {
        aten("index_add_", storage, 0, addresses(output), reshape(gradient, {-1}));
    } else {
        aten("copy_", viewOf(storage, output), gradient);
    }
    if (mayOverlap(input)) {
        const Tensor ones = expand(aten("ones", Shape{1}, gradient.dtype()), {input.numel()});
        aten("div_.Tensor", storage, aten("index_add_", zerosLike(storage), 0, addresses(input), ones));
    }
    return viewOf(storage, input);
}

Tensor selfGradient(Node n) {
    return stridedGradient(n.grad(), n.layout("self"), n.outputLayout());
}

void scatterStrided(OpCall& op) {
    const Array self = op.array("self");
    const Array source = op.array("src");
    const Layout part = strided(op);
    if (source.sizes != part.sizes) {
        refuse("a source of shape {} does not fit a view of shape {}", shapeText(source.sizes), shapeText(part.sizes));
    }
    if (!op.hasValues()) {
        op.output(self.denseLike());
        return;
    }
    const Array storage = Array::zeros({std::max(self.extent(), part.extent())}, self.dtype);
    copyInto(storage.viewed(self), self);
    copyInto(storage.viewed(part), source);
    op.setOutput(storage.viewed(self));
}

/// The gradient laid out as `self` was, so that the view's strides pick the same elements from it.
Tensor gradientInPlaceOfSelf(Node n) {
    const Layout& self = n.layout("self");
    return n.grad().layout() == self ? n.grad()
                                     : aten("copy_", viewOf(zeros({self.extent()}, self.dtype), self), n.grad());
}

Tensor unscatteredGradient(Node n) {
    const Tensor blank = zeros(n.sizes("src"), n.grad().dtype());
    return aten("as_strided_scatter", gradientInPlaceOfSelf(n), blank, n["size"], n["stride"], n["storage_offset"]);
}

Tensor scatteredGradient(Node n) {
    return aten("as_strided", gradientInPlaceOfSelf(n), n["size"], n["stride"], n["storage_offset"]);
}

} // namespace

void defineAsStridedOps(Registry& registry) {
    registry
        .op("as_strided_scatter(Tensor self, Tensor src, SymInt[] size, SymInt[] stride, SymInt? storage_offset=None)")
        .forward(scatterStrided)
        .node("AsStridedScatterBackward0", {"self", "src"})
        .derivative(formulas({{"self", unscatteredGradient}, {"src", scatteredGradient}}))
        .sample(arguments("real(8), real(2,2), [2, 2], [4, 1], 1"));
    registry.op("as_strided(Tensor self, SymInt[] size, SymInt[] stride, SymInt? storage_offset=None)")
        .view(strided)
        .node("AsStridedBackward0", {"self"})
        .derivative(selfFormula(selfGradient))
        .tag(kFreeView)
        .spelled(kMethod)
        .sample(arguments("real(8), [2, 2], [4, 1], 1"))
        .sample(arguments("real(8), [3, 1, 3], [1, 5, 2]"))
        .sample(arguments("real(8), [2, 3], [0, 1]"));
    registry.op("as_strided_(Tensor self, SymInt[] size, SymInt[] stride, SymInt? storage_offset=None)")
        .view(strided)
        .writesSelf("as_strided")
        .node("AsStridedBackward1", {"self"})
        .derivative(selfFormula(selfGradient))
        .tag(kFreeView)
        .spelled(kMethod)
        .sample(arguments("real(8), [2, 2], [4, 1], 1"));
    registry
        .op("as_strided_backward(Tensor grad, int[] input_size, int[] input_stride, int input_offset, int[] size, "
            "int[] stride, int storage_offset)")
        .composite([](const Arguments& op) {
            const Layout input{op["input_size"].shape(), op["input_stride"].shape(), op["input_offset"].integer()};
            const Layout output{op["size"].shape(), op["stride"].shape(), op["storage_offset"].integer()};
            requireValidStrides(input);
            requireValidStrides(output);
            return stridedGradient(op.tensor("grad"), input, output);
        });
}

} // namespace retrograde::ops
