// The inverses of the view ops: each puts a tensor into the part of a larger one that a view would show.

#include "core/ops/families.h"
#include "core/ops/support/definition.h"
#include "core/ops/support/strides.h"
#include "core/tensor/loop.h"

namespace retrograde::ops {
namespace {

using Part = Layout (*)(const Arguments&, const Layout& whole);

Layout selectedPart(const Arguments& op, const Layout& whole) {
    return selectedChecked(whole, op["dim"].integer(), op["index"].integer());
}

Layout slicedPart(const Arguments& op, const Layout& whole) {
    return sliced(whole, op["dim"].integer(), op["start"], op["end"], op["step"].integer());
}

Layout diagonalPart(const Arguments& op, const Layout& whole) {
    return diagonalOf(whole, op["offset"].integer(), op["dim1"].integer(), op["dim2"].integer());
}

void requireShape(const Arguments& op, const Layout& part, const Array& source) {
    if (source.sizes != part.sizes) {
        refuse("{} needs a tensor of shape {}, but got {}", op.schema().name, shapeText(part.sizes),
               shapeText(source.sizes));
    }
}

void place(const OpCall& op, const Array& whole, Part partOf, const Array& source) {
    const Layout part = partOf(op, whole);
    requireShape(op, part, source);
    if (op.hasValues()) {
        copyInto(whole.viewed(part), source);
    }
}

template <Part PartOf>
void embedInZeros(OpCall& op) {
    const Array source = op.array("grad_output");
    place(op, zeroedOutput(op, Layout::contiguous(op["input_sizes"].shape(), source.dtype)), PartOf, source);
}

template <Part PartOf>
void embedInSelf(OpCall& op) {
    const Array self = op.array("self");
    place(op, copiedOutput(op, self.denseLike(), self), PartOf, op.array("src"));
}

void embedDiagonal(OpCall& op) {
    const Array self = op.array("self");
    const std::int64_t side = self.size(-1) + std::abs(op["offset"].integer());
    const Shape dims = wrapDims({op["dim1"].integer(), op["dim2"].integer()}, self.dim() + 1);
    Shape sizes(self.sizes.begin(), self.sizes.end() - 1);
    sizes.insert(sizes.begin() + std::min(dims[0], dims[1]), side);
    sizes.insert(sizes.begin() + std::max(dims[0], dims[1]), side);
    place(op, zeroedOutput(op, Layout::contiguous(sizes, self.dtype)), diagonalPart, self);
}

void sumWindows(OpCall& op) {
    const Array source = op.array("grad_in");
    requireFloating(op, source.dtype);
    const Array result = zeroedOutput(op, Layout::contiguous(op["input_sizes"].shape(), source.dtype));
    const Layout windows = unfolded(result, op["dim"].integer(), op["size"].integer(), op["step"].integer());
    requireShape(op, windows, source);
    if (op.hasValues()) {
        withFloating(source.dtype, [&]<class T>(T) {
            forEachElement<2>(windows.sizes, {&windows.strides, &source.strides},
                              [&](const auto& at) { result.mutableData<T>()[at[0]] += source.data<T>()[at[1]]; });
        });
    }
}

void padWithConstant(OpCall& op) {
    Array source = op.array("self");
    const Shape pad = op["pad"].shape();
    if (pad.size() % 2 != 0 || std::ssize(pad) > 2 * source.dim()) {
        refuse("the padding {} does not fit a tensor of shape {}", shapeText(pad), shapeText(source.sizes));
    }
    Shape sizes = source.sizes;
    Shape starts(sizes.size(), 0);
    for (std::int64_t i = 0; i < std::ssize(pad) / 2; ++i) {
        const std::int64_t dim = source.dim() - 1 - i;
        const std::int64_t cutBefore = std::max<std::int64_t>(-pad[2 * i], 0);
        const std::int64_t cutAfter = std::max<std::int64_t>(-pad[2 * i + 1], 0);
        if (cutBefore > sizes[dim] || cutAfter > sizes[dim] - cutBefore) {
            refuse("the padding {} removes more than the {} elements of dimension {}", shapeText(pad), sizes[dim], dim);
        }
        source = source.viewed(narrowed(source, dim, cutBefore, sizes[dim] - cutBefore - cutAfter));
        starts[dim] = std::max<std::int64_t>(pad[2 * i], 0);
        sizes[dim] += pad[2 * i] + pad[2 * i + 1];
    }
    const Array result = copiedOutput(op, Layout::contiguous(sizes, source.dtype), numberArray(op["value"]));
    Layout part = result;
    for (std::int64_t dim = 0; dim < part.dim(); ++dim) {
        part = narrowed(std::move(part), dim, starts[dim], source.sizes[dim]);
    }
    if (op.hasValues()) {
        copyInto(result.viewed(part), source);
    }
}

Tensor unpaddedGradient(Node n) {
    Shape pad = n["pad"].shape();
    for (std::int64_t& amount : pad) {
        amount = -amount;
    }
    return aten("constant_pad_nd", n.grad(), pad, 0);
}

Tensor selectedGradient(Node n) {
    return aten("select.int", n.grad(), n["dim"], n["index"]);
}

Tensor slicedGradient(Node n) {
    return aten("slice.Tensor", n.grad(), n["dim"], n["start"], n["end"], n["step"]);
}

Tensor diagonalGradient(Node n) {
    return aten("diagonal", n.grad(), n["offset"], n["dim1"], n["dim2"]);
}

Tensor zeroSource(Node n) {
    return zeros(n.sizes("src"), n.grad().dtype());
}

void defineViewGradients(Registry& registry) {
    registry.op("select_backward(Tensor grad_output, SymInt[] input_sizes, int dim, SymInt index)")
        .forward(embedInZeros<selectedPart>)
        .node("SelectBackwardBackward0", {"grad_output"})
        .derivative(formulas({{"grad_output", selectedGradient}}))
        .sample(arguments("real(2), [2, 3], 1, 2"));
    registry
        .op("slice_backward(Tensor grad_output, SymInt[] input_sizes, int dim, SymInt start, SymInt end, SymInt step)")
        .forward(embedInZeros<slicedPart>)
        .node("SliceBackwardBackward0", {"grad_output"})
        .derivative(formulas({{"grad_output", slicedGradient}}))
        .sample(arguments("real(2,2), [2, 5], 1, 1, 5, 2"));
    registry.op("diagonal_backward(Tensor grad_output, SymInt[] input_sizes, int offset, int dim1, int dim2)")
        .forward(embedInZeros<diagonalPart>)
        .node("DiagonalBackwardBackward0", {"grad_output"})
        .derivative(formulas({{"grad_output", diagonalGradient}}))
        .sample(arguments("real(2), [3, 3], 1, 0, 1"));
    registry.op("unfold_backward(Tensor grad_in, SymInt[] input_sizes, int dim, int size, int step)")
        .forward(sumWindows)
        .node("UnfoldBackwardBackward0", {"grad_in"})
        .derivative(
            formulas({{"grad_in", [](Node n) { return aten("unfold", n.grad(), n["dim"], n["size"], n["step"]); }}}))
        .sample(arguments("real(2,3), [5], 0, 3, 2"));
}

void defineScatters(Registry& registry) {
    const Formula outsideSelection = [](Node n) {
        return aten("select_scatter", n.grad(), zeroSource(n), n["dim"], n["index"]);
    };
    registry.op("select_scatter(Tensor self, Tensor src, int dim, SymInt index)")
        .forward(embedInSelf<selectedPart>)
        .node("SelectScatterBackward0", {"self", "src"})
        .derivative(formulas({{"self", outsideSelection}, {"src", selectedGradient}}))
        .sample(arguments("real(2,3), real(2), 1, 2"));
    const Formula outsideSlice = [](Node n) {
        return aten("slice_scatter", n.grad(), zeroSource(n), n["dim"], n["start"], n["end"], n["step"]);
    };
    registry
        .op("slice_scatter(Tensor self, Tensor src, int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1)")
        .forward(embedInSelf<slicedPart>)
        .node("SliceScatterBackward0", {"self", "src"})
        .derivative(formulas({{"self", outsideSlice}, {"src", slicedGradient}}))
        .sample(arguments("real(2,3), real(2,2), 1, 1"));
    const Formula outsideDiagonal = [](Node n) {
        return aten("diagonal_scatter", n.grad(), zeroSource(n), n["offset"], n["dim1"], n["dim2"]);
    };
    registry.op("diagonal_scatter(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1)")
        .forward(embedInSelf<diagonalPart>)
        .node("DiagonalScatterBackward0", {"self", "src"})
        .derivative(formulas({{"self", outsideDiagonal}, {"src", diagonalGradient}}))
        .sample(arguments("real(2,3), real(2)"));
}

} // namespace

void defineViewInverseOps(Registry& registry) {
    defineViewGradients(registry);
    defineScatters(registry);
    registry.op("diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1)")
        .forward(embedDiagonal)
        .node("DiagEmbedBackward0", {"self"})
        .derivative(selfFormula(diagonalGradient))
        .sample(arguments("real(2,2), 1"));
    registry.op("constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0)")
        .forward(padWithConstant)
        .node("ConstantPadNdBackward0", {"self"})
        .derivative(selfFormula(unpaddedGradient))
        .sample(arguments("real(2,3), [1, -1, 0, 2], 5"));
}

} // namespace retrograde::ops
