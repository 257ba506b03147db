// Indexing by tensors of integers and by masks, as in `x[rows, :, mask]`.

#include "core/ops/families.h"
#include "core/ops/indexing/selection.h"
#include "core/ops/support/strides.h"
#include "core/tensor/loop.h"

#include <algorithm>
#include <utility>

namespace retrograde::ops {
namespace {

bool isMask(const Tensor& index) {
    return index && (index.dtype() == DType::Bool || index.dtype() == DType::UInt8);
}

/// The offsets of the elements that a mask picks from the dimensions that it covers, starting at `dim`.
Array offsetsOfMask(const Array& mask, const Layout& layout, std::int64_t dim) {
    if (!mask.hasValues()) {
        throw NeedsValues("the shape that indexing by a mask gives depends on values");
    }
    std::vector<std::int64_t> offsets = nonzeroPositions(mask);
    for (std::int64_t& entry : offsets) {
        std::int64_t position = std::exchange(entry, 0);
        for (std::int64_t d = mask.dim() - 1; d >= 0; position /= mask.sizes[d--]) {
            entry += position % mask.sizes[d] * layout.strides[dim + d];
        }
    }
    return Array::fromIntegers({std::ssize(offsets)}, DType::Int64, offsets);
}

Array summed(const std::vector<Array>& parts) {
    Shape sizes;
    try {
        for (const Array& part : parts) {
            sizes = broadcastShapes(sizes, part.sizes);
        }
    } catch (const OpError& error) {
        refuseIndex("the index tensors do not broadcast together: {}", error.what());
    }
    if (!std::all_of(parts.begin(), parts.end(), std::mem_fn(&Array::hasValues))) {
        return Array::shapeOnly(Layout::contiguous(sizes, DType::Int64));
    }
    Array total = Array::zeros(sizes, DType::Int64);
    for (const Array& part : parts) {
        const Layout spread = part.expanded(sizes);
        auto* next = total.mutableData<std::int64_t>();
        forEachElement<1>(sizes, {&spread.strides},
                          [&](const auto& at) { *next++ += part.data<std::int64_t>()[at[0]]; });
    }
    return total;
}

void requireFit(const Layout& layout, std::int64_t dim, const Tensor& index) {
    const std::int64_t covered = isMask(index) ? index.dim() : 1;
    if (dim + covered > layout.dim()) {
        refuseIndex("too many indices for a tensor of shape {}", shapeText(layout.sizes));
    }
    if (isMask(index) && !std::equal(index.sizes().begin(), index.sizes().end(), layout.sizes.begin() + dim)) {
        refuseIndex("a mask of shape {} does not fit {} at dimension {}", shapeText(index.sizes()),
                    shapeText(layout.sizes), dim);
    }
}

/// NumPy's rule: the indices broadcast together, and their shape takes the place of the dimensions that
/// they index if those are adjacent, and otherwise comes first.
Selection selectionOf(const Layout& layout, const Value::List& indices) {
    Selection selection;
    std::vector<Array> parts;
    std::size_t place = 0;
    std::int64_t dim = 0;
    const auto keepDim = [&] {
        selection.sizes.push_back(layout.sizes[dim]);
        selection.strides.push_back(layout.strides[dim++]);
    };
    for (const Tensor& index : indices) {
        requireFit(layout, dim, index);
        if (!index) {
            keepDim();
            continue;
        }
        place = parts.empty() || place == selection.sizes.size() ? selection.sizes.size() : 0;
        parts.push_back(isMask(index) ? offsetsOfMask(index.array(), layout, dim)
                                      : offsetsAlong(index.array(), layout, dim, true, "IndexError"));
        dim += isMask(index) ? index.dim() : 1;
    }
    while (dim < layout.dim()) {
        keepDim();
    }
    const Array offsets = summed(parts);
    Shape aligned = offsets.sizes;
    aligned.insert(aligned.end(), selection.sizes.size() - place, 1);
    selection.sizes.insert(selection.sizes.begin() + std::ptrdiff_t(place), offsets.sizes.begin(), offsets.sizes.end());
    selection.strides.insert(selection.strides.begin() + std::ptrdiff_t(place), offsets.sizes.size(), 0);
    selection.offsets = offsets.viewed(Layout::contiguous(aligned, DType::Int64));
    return selection;
}

void read(OpCall& op) {
    const Array self = op.array("self");
    outputSelected(op, self, selectionOf(self, op["indices"].tensors()));
}

void write(OpCall& op) {
    const Array self = op.array("self");
    const Array values = op.array("values");
    const Value::List& indices = op["indices"].tensors();
    if (!op.tensor("values").isWrappedNumber() && values.numel() != 1) {
        requireSameType(op, self, values);
    }
    const Array result = copiedOutput(op, self.denseLike(), self);
    // The result's shape does not depend on a mask, so a run on shapes alone can go on.
    if (std::any_of(indices.begin(), indices.end(),
                    [](const Tensor& index) { return isMask(index) && !index.hasValues(); })) {
        return;
    }
    const Selection selection = selectionOf(result, indices);
    if (!isExpandableTo(values.sizes, selection.sizes)) {
        refuse("values of shape {} do not broadcast to the indexed shape {}", shapeText(values.sizes),
               shapeText(selection.sizes));
    }
    if (op.hasValues()) {
        writeSelected(result, selection, values, op["accumulate"].boolean() ? Combining::Add : Combining::Assign);
    }
}

Tensor readGradient(Node n) {
    return aten("_index_put_impl_", aten("new_zeros", n.grad(), n.sizes("self")), n.savedList("indices"), n.grad(),
                true, true);
}

Tensor overwrittenGradient(Node n) {
    if (n["accumulate"].boolean()) {
        return n.grad();
    }
    return aten("index_put", n.grad(), n.savedList("indices"), zeros(n.sizes("values"), n.grad().dtype()));
}

void defineIndexing(Registry& registry) {
    registry.op("index.Tensor(Tensor self, Tensor?[] indices)")
        .forward(read)
        .node("IndexBackward0", {"self"})
        .saves("indices")
        .derivative(selfFormula(readGradient))
        .tag(kCheap | kMasks)
        .sample(arguments("real(3,2), [longs(2,-1,0)]"))
        .sample(arguments("real(2,3,2), [None, index<3>(2,1), index<2>(3)]"))
        .sample(arguments("real(2,3,2), [index<2>(4), None, index<2>(4)]"))
        .sample(arguments("real(2,3,2), [mask(2,3)]"));
    const auto derivative =
        formulas({{"self", overwrittenGradient},
                  {"values", [](Node n) { return aten("index.Tensor", n.grad(), n.savedList("indices")); }}});
    registry.op("index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False)")
        .forward(write)
        .alsoInPlace("index_put_")
        .node("IndexPutBackward0", {"self", "values"})
        .saves("indices")
        .derivative(derivative)
        .tag(kAllowsOverlap | kMasks)
        .spelled(kMethod)
        .sample(arguments("real(3,2), [longs(2,0)], real(2,2)"))
        .sample(arguments("real(2,3), [None, longs(1,1,0)], real(3), True"))
        .sample(arguments("real(2,3), [mask(2,3)], real()"));
    registry
        .op("_index_put_impl_(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False, bool unsafe=False)")
        .forward(write)
        .writesSelf()
        .node("IndexPutImplBackward0", {"self", "values"})
        .saves("indices")
        .derivative(derivative)
        .tag(kAllowsOverlap | kMasks)
        .sample(arguments("real(3,2), [longs(2,2)], real(2,2), True"));
}

Array broadcastMask(const OpCall& op, const Shape& with) {
    const Array mask = op.array("mask");
    if (mask.dtype != DType::Bool) {
        refuse("{} needs a bool mask, but got {}", op.schema().name, dtypeName(mask.dtype));
    }
    return mask.viewed(mask.expanded(broadcastShapes(with, mask.sizes)));
}

Selection masked(const Array& mask, const Layout& layout) {
    Array offsets = offsetsOfMask(mask, layout.expanded(mask.sizes), 0);
    return {offsets.sizes, {0}, offsets};
}

Array leadingElements(const Array& array, std::int64_t count) {
    const Array packed = array.packed();
    return packed.viewed({{count}, {1}, packed.offset, packed.dtype});
}

void selectMasked(OpCall& op) {
    const Array self = op.array("self");
    outputSelected(op, self, masked(broadcastMask(op, self.sizes), self));
}

void scatterMasked(OpCall& op) {
    const Array self = op.array("self");
    const Array source = op.array("source");
    const Array mask = broadcastMask(op, self.sizes);
    requireSameType(op, self, source);
    const Array result = copiedOutput(op, Layout::contiguous(mask.sizes, self.dtype), self);
    if (op.hasValues()) {
        const Selection selection = masked(mask, result);
        if (selection.sizes[0] > source.numel()) {
            refuse("the mask picks {} elements, but the source has {}", selection.sizes[0], source.numel());
        }
        writeSelected(result, selection, leadingElements(source, selection.sizes[0]), Combining::Assign);
    }
}

/// The masked elements first, then zeros.
void gatherMasked(OpCall& op) {
    const Array gradient = op.array("grad_output");
    const Array mask = broadcastMask(op, gradient.sizes);
    const Array result = zeroedOutput(op, Layout::contiguous(op["sizes"].shape(), gradient.dtype));
    if (op.hasValues()) {
        const Array all = gradient.viewed(gradient.expanded(mask.sizes)).packed();
        const std::vector<std::int64_t> positions = nonzeroPositions(mask);
        const std::int64_t width = heldSize(all.dtype);
        for (std::int64_t i = 0; i < std::min(std::ssize(positions), result.numel()); ++i) {
            std::copy_n(all.buffer->data() + (all.offset + positions[i]) * width, width,
                        result.buffer->data() + i * width);
        }
    }
}

Tensor spreadOverMask(Node n, const Shape& sizes) {
    const Tensor mask = n.saved("mask");
    return aten("masked_scatter_", zeros(broadcastShapes(sizes, mask.sizes()), n.grad().dtype()), mask, n.grad());
}

void nonzero(OpCall& op) {
    requireValues(op);
    const Array self = op.array("self");
    const std::vector<std::int64_t> positions = nonzeroPositions(self);
    const std::int64_t count = std::ssize(positions);
    auto* columns = op.output({{count, self.dim()}, {1, std::max<std::int64_t>(count, 1)}, 0, DType::Int64})
                        .mutableData<std::int64_t>();
    for (std::int64_t i = 0; i < count; ++i) {
        std::int64_t position = positions[i];
        for (std::int64_t d = self.dim() - 1; d >= 0; position /= self.sizes[d--]) {
            columns[d * count + i] = position % self.sizes[d];
        }
    }
}

Tensors nonzeroColumns(const Arguments& op) {
    const Tensor& self = op.at(0).tensor();
    return atenAll("unbind.int", aten("nonzero", self.dim() == 0 ? unsqueeze(self, 0) : self), 1);
}

void defineMasking(Registry& registry) {
    registry.op("masked_select(Tensor self, Tensor mask)")
        .forward(selectMasked)
        .node("MaskedSelectBackward0", {"self"})
        .saves("mask")
        .saves("self")
        .derivative(selfFormula([](Node n) { return spreadOverMask(n, n.sizes("self")); }))
        .tag(kMasks)
        .spelled(kMethod)
        .sample(arguments("real(3), mask(2,3)"));
    registry.op("masked_scatter(Tensor self, Tensor mask, Tensor source)")
        .forward(scatterMasked)
        .alsoInPlace("masked_scatter_")
        .node("MaskedScatterBackward0", {"self", "source"})
        .saves("mask")
        .derivative(formulas(
            {{"self", [](Node n) { return zeroedWhere(n.saved("mask"), n.grad()); }},
             {"source",
              [](Node n) { return aten("masked_scatter_backward", n.grad(), n.saved("mask"), n.sizes("source")); }}}))
        .spelled(kMethod)
        .sample(arguments("real(2,3), mask(2,3), real(3,2)"));
    registry.op("masked_scatter_backward(Tensor grad_output, Tensor mask, SymInt[] sizes)")
        .forward(gatherMasked)
        .node("MaskedScatterBackwardBackward0", {"grad_output"})
        .saves("mask")
        .derivative(formulas({{"grad_output", [](Node n) { return spreadOverMask(n, n.sizes("grad_output")); }}}))
        .sample(arguments("real(2,3), mask(2,3), [3, 2]"));
    registry.op("nonzero(Tensor self)").forward(nonzero).sample(arguments("mask(3,3)"));
    registry.op("nonzero_numpy(Tensor self)").compositeAll(nonzeroColumns).returnsList().sample(arguments("mask(3,3)"));
    registry.op("where(Tensor condition)").compositeAll(nonzeroColumns).returnsList().sample(arguments("mask(3,3)"));
}

} // namespace

void defineAdvancedIndexingOps(Registry& registry) {
    defineIndexing(registry);
    defineMasking(registry);
}

} // namespace retrograde::ops
