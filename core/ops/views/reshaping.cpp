// Composites that give a view where they can, and otherwise a copy.

#include "core/autograd/output_limit.h"
#include "core/ops/families.h"
#include "core/ops/support/definition.h"
#include "core/ops/support/strides.h"

#include <algorithm>

namespace retrograde::ops {
namespace {

using Op = const Arguments&;

const Tensor& self(Op op) {
    return op.at(0).tensor();
}

const Shape& otherSizes(Op op) {
    return op.at(1).tensor().sizes();
}

Tensor reshaped(Op op) {
    const Tensor& tensor = self(op);
    if (tensor.isContiguous()) {
        return aten("view", tensor, op["shape"]);
    }
    const Shape sizes = inferSizes(op["shape"].shape(), tensor.numel());
    if (const auto strides = viewStrides(tensor.layout(), sizes)) {
        return aten("_reshape_alias", tensor, sizes, *strides);
    }
    return aten("_unsafe_view", contiguous(tensor), sizes);
}

Tensor flattened(Op op) {
    const Shape& old = self(op).sizes();
    const std::int64_t first = wrapDim(op["start_dim"].integer(), std::ssize(old));
    const std::int64_t last = wrapDim(op["end_dim"].integer(), std::ssize(old));
    if (first > last) {
        refuse("flatten cannot start at dimension {} and end at {}", first, last);
    }
    if (old.empty() || first == last) {
        return old.empty() ? reshape(self(op), {1}) : self(op);
    }
    Shape sizes(old.begin(), old.begin() + first);
    sizes.push_back(numel(Shape(old.begin() + first, old.begin() + last + 1)));
    sizes.insert(sizes.end(), old.begin() + last + 1, old.end());
    return reshape(self(op), sizes);
}

Tensor unflattened(Op op) {
    Shape sizes = self(op).sizes();
    const std::int64_t dim = wrapDim(op["dim"].integer(), std::ssize(sizes));
    const Shape inner = inferSizes(op["sizes"].shape(), self(op).size(dim));
    sizes.insert(sizes.erase(sizes.begin() + dim), inner.begin(), inner.end());
    return aten("view", self(op), sizes);
}

Tensor madeContiguous(Op op) {
    const Value& format = op["memory_format"];
    if (format.isNone() || !format.string().starts_with("channels_last")) {
        return contiguous(self(op));
    }
    return isChannelsLast(self(op).layout()) ? self(op) : aten("clone", self(op), format);
}

Tensor narrowedView(Op op) {
    const std::int64_t size = self(op).size(op["dim"].integer());
    const std::int64_t given = op["start"].integer();
    const std::int64_t length = op["length"].integer();
    if (given < -size || given > size) {
        refuseIndex("narrow cannot start at {} in a dimension of size {}", given, size);
    }
    const std::int64_t start = given < 0 ? given + size : given;
    if (length < 0 || length > size - start) {
        refuse("narrow cannot take {} elements from {} in a dimension of size {}", length, start, size);
    }
    return narrow(self(op), op["dim"].integer(), start, length);
}

Tensor moved(Op op) {
    const std::int64_t rank = self(op).dim();
    const Shape sources = wrapDims(op["source"].shape(), rank);
    const Shape targets = wrapDims(op["destination"].shape(), rank);
    if (sources.size() != targets.size()) {
        refuse("movedim cannot move {} to {}", shapeText(sources), shapeText(targets));
    }
    if (rank == 0) {
        return aten("alias", self(op));
    }
    Shape order(rank, -1);
    for (std::size_t i = 0; i < sources.size(); ++i) {
        order[targets[i]] = sources[i];
    }
    for (std::int64_t d = 0; d < rank; ++d) {
        if (!contains(sources, d)) {
            *std::find(order.begin(), order.end(), -1) = d;
        }
    }
    return aten("permute", self(op), order);
}

Tensor reversedDims(Op op) {
    const Shape dims = allDims(self(op).dim());
    return aten("permute", self(op), Shape(dims.rbegin(), dims.rend()));
}

Tensor lastTwoSwapped(Op op) {
    if (self(op).dim() == 1) {
        refuse("mT needs a matrix or a batch of them, but the shape is {}", shapeText(self(op).sizes()));
    }
    return self(op).dim() == 0 ? self(op) : aten("transpose.int", self(op), -2, -1);
}

Tensor diagonalOrMatrix(Op op) {
    if (self(op).dim() != 1 && self(op).dim() != 2) {
        refuse("diag needs a vector or a matrix, but the shape is {}", shapeText(self(op).sizes()));
    }
    return aten(self(op).dim() == 1 ? "diag_embed" : "diagonal_copy", self(op), op["diagonal"]);
}

Tensor outerProduct(Op op) {
    if (self(op).dim() != 1 || otherSizes(op).size() != 1) {
        refuse("outer needs two vectors, but the shapes are {} and {}", shapeText(self(op).sizes()),
               shapeText(otherSizes(op)));
    }
    return reshape(self(op), {self(op).numel(), 1}) * op.at(1).tensor();
}

Tensor summedToSize(Op op) {
    const Shape sizes = op["size"].shape();
    if (!isExpandableTo(sizes, self(op).sizes())) {
        refuse("shape {} does not broadcast to {}", shapeText(sizes), shapeText(self(op).sizes()));
    }
    return sumTo(self(op), sizes);
}

Tensor differences(Op op) {
    const std::int64_t dim = op["dim"].integer();
    Value::List parts{op.tensor("prepend"), self(op), op.tensor("append")};
    std::erase(parts, Tensor());
    Tensor result = parts.size() > 1 ? aten("cat", parts, dim) : self(op);
    for (std::int64_t i = 0; i < op["n"].integer() && result.size(dim) > 0; ++i) {
        const std::int64_t length = result.size(dim) - 1;
        const Tensor earlier = narrow(result, dim, 0, length);
        result =
            aten(result.dtype() == DType::Bool ? "logical_xor" : "sub.Tensor", narrow(result, dim, 1, length), earlier);
    }
    return result;
}

Tensor atLeast(const Tensor& tensor, std::int64_t rank) {
    if (tensor.dim() == 0) {
        return reshape(tensor, Shape(rank, 1));
    }
    const Tensor matrix = tensor.dim() == 1 && rank > 1 ? unsqueeze(tensor, 0) : tensor;
    return matrix.dim() < rank ? unsqueeze(matrix, -1) : matrix;
}

Tensor flippedRows(Op op) {
    if (self(op).dim() == 0) {
        refuse("flipud needs at least one dimension");
    }
    return aten("flip", self(op), Shape{0});
}

Tensor kroneckerProduct(Op op) {
    const std::int64_t rank = std::max(self(op).dim(), std::ssize(otherSizes(op)));
    Shape left;
    Shape right;
    Shape sizes;
    for (std::int64_t d = -rank; d < 0; ++d) {
        const auto sizeOf = [d](const Tensor& tensor) { return -d <= tensor.dim() ? tensor.size(d) : 1; };
        left.insert(left.end(), {sizeOf(self(op)), 1});
        right.insert(right.end(), {1, sizeOf(op.at(1).tensor())});
        sizes.push_back(sizeOf(self(op)) * right.back());
    }
    const Tensor blocks = aten("_unsafe_view", self(op), left);
    return aten("_unsafe_view", contiguous(blocks * aten("_unsafe_view", op.at(1), right)), sizes);
}

struct Composite {
    const char* schema;
    Tensor (*rule)(Op);
    const char* sample;
    std::uint32_t tags = 0;
};

const Composite kComposites[] = {
    {"reshape(Tensor self, SymInt[] shape)", reshaped, "real(2,4), [2, 2, -1]"},
    {"reshape_as(Tensor self, Tensor other)", [](Op op) { return reshape(self(op), otherSizes(op)); },
     "real(2,3), mask(6)"},
    {"view_as(Tensor self, Tensor other)", [](Op op) { return aten("view", self(op), otherSizes(op)); },
     "real(6), mask(2,3)"},
    {"expand_as(Tensor self, Tensor other)", [](Op op) { return expand(self(op), otherSizes(op)); },
     "real(3), mask(2,3)"},
    {"broadcast_to(Tensor self, SymInt[] size)", [](Op op) { return call("expand", op.values()); }, "real(3), [2, 3]"},
    {"flatten.using_ints(Tensor self, int start_dim=0, int end_dim=-1)", flattened, "real(2,3,2), 1"},
    {"unflatten.int(Tensor self, int dim, SymInt[] sizes)", unflattened, "real(2,4), 1, [2, -1]"},
    {"ravel(Tensor self)", [](Op op) { return aten("view", contiguous(self(op)), Shape{-1}); }, "real(2,3)"},
    {"contiguous(Tensor self, *, MemoryFormat memory_format=contiguous_format)", madeContiguous, "real(2,3)"},
    {"narrow(Tensor self, int dim, SymInt start, SymInt length)", narrowedView, "real(2,4), 1, -3, 2"},
    {"movedim.int(Tensor self, int source, int destination)", moved, "real(2,3,2), 0, -1"},
    {"movedim.intlist(Tensor self, int[] source, int[] destination)", moved, "real(2,3,2), [0, 1], [2, 0]"},
    {"numpy_T(Tensor self)", reversedDims, "real(2,3)"},
    {"mT(Tensor self)", lastTwoSwapped, "real(2,3,2)"},
    {"diag(Tensor self, int diagonal=0)", diagonalOrMatrix, "real(3,3), 1"},
    {"outer(Tensor self, Tensor vec2)", outerProduct, "real(2), real(3)"},
    {"sum_to_size(Tensor self, SymInt[] size)", summedToSize, "real(2,3,2), [3, 1]"},
    {"diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None)", differences, "real(2,4), 2"},
    {"atleast_1d(Tensor self)", [](Op op) { return atLeast(self(op), 1); }, "real()"},
    {"atleast_2d(Tensor self)", [](Op op) { return atLeast(self(op), 2); }, "real(3)"},
    {"atleast_3d(Tensor self)", [](Op op) { return atLeast(self(op), 3); }, "real(3)"},
    {"fliplr(Tensor self)", [](Op op) { return aten("flip", self(op), Shape{1}); }, "real(2,3)"},
    {"flipud(Tensor self)", flippedRows, "real(2,3)"},
    {"kron(Tensor self, Tensor other)", kroneckerProduct, "real(2,2), real(3)"},
    {"msort(Tensor self)", [](Op op) { return aten("sort", self(op), 0); }, "real(3,2)"},
    {"argwhere(Tensor self)", [](Op op) { return aten("nonzero", self(op)); }, "mask(3,3)"},
    {"positive(Tensor self)", [](Op op) { return self(op); }, "real(2)"},
    {"resolve_neg(Tensor self)", [](Op op) { return self(op); }, "real(2)"},
    {"lift_fresh(Tensor self)", [](Op op) { return self(op); }, "mask(2)", kIdentity},
    {"lift_fresh_copy(Tensor self)", [](Op op) { return aten("clone", self(op)); }, "mask(2)"},
};

Tensors chunks(Op op) {
    const std::int64_t count = op["chunks"].integer();
    if (count <= 0 || self(op).dim() == 0) {
        refuse("cannot cut a tensor of shape {} into {} chunks", shapeText(self(op).sizes()), count);
    }
    const std::int64_t size = self(op).size(op["dim"].integer());
    const std::string prefix = op.schema().name == "chunk" ? "" : "unsafe_";
    if (size == 0) {
        requireRoomForOutputs(count);
        return atenAll(prefix + "split_with_sizes", self(op), Shape(count, 0), op["dim"]);
    }
    return atenAll(prefix + "split.Tensor", self(op), (size - 1) / count + 1, op["dim"]);
}

Tensors splitAt(Op op, const Shape& cuts) {
    Tensors pieces;
    std::int64_t start = 0;
    for (std::size_t i = 0; i <= cuts.size(); ++i) {
        const std::int64_t end = i < cuts.size() ? cuts[i] : self(op).size(op["dim"].integer());
        pieces.push_back(aten("slice.Tensor", self(op), op["dim"], start, end));
        start = end;
    }
    return pieces;
}

Tensors sections(Op op) {
    const std::int64_t count = op["sections"].integer();
    const std::int64_t size = self(op).size(op["dim"].integer());
    if (count <= 0) {
        refuse("cannot split a tensor into {} sections", count);
    }
    requireRoomForOutputs(count);
    Shape cuts;
    for (std::int64_t i = 1; i < count; ++i) {
        cuts.push_back(i * (size / count) + std::min(i, size % count));
    }
    return splitAt(op, cuts);
}

Tensors broadcastTogether(Op op) {
    Shape sizes;
    for (const Tensor& tensor : op.at(0).tensors()) {
        sizes = broadcastShapes(sizes, tensor.sizes());
    }
    Tensors results;
    for (const Tensor& tensor : op.at(0).tensors()) {
        results.push_back(tensor.sizes() == sizes ? tensor : expand(tensor, sizes));
    }
    return results;
}

Tensors grids(Op op) {
    Value::List axes = op.at(0).tensors();
    const bool swaps = op.values().size() > 1 && op.at(1).string() == "xy" && axes.size() > 1;
    if (swaps) {
        std::swap(axes[0], axes[1]);
    }
    Shape sizes;
    for (const Tensor& axis : axes) {
        if (axis.dtype() != axes.front().dtype() || axis.dim() > 1) {
            refuse("meshgrid needs vectors of one dtype");
        }
        sizes.push_back(axis.numel());
    }
    Tensors results;
    for (std::size_t i = 0; i < axes.size(); ++i) {
        Shape along(axes.size(), 1);
        along[i] = -1;
        results.push_back(expand(aten("view", axes[i], along), sizes));
    }
    if (swaps) {
        std::swap(results[0], results[1]);
    }
    return results;
}

struct ListComposite {
    const char* schema;
    Tensors (*rule)(Op);
    const char* sample;
};

const ListComposite kListComposites[] = {
    {"chunk(Tensor self, int chunks, int dim=0)", chunks, "real(2,5), 3, 1"},
    {"unsafe_chunk(Tensor self, int chunks, int dim=0)", chunks, "real(4,2), 2"},
    {"split.sizes(Tensor self, SymInt[] split_size, int dim=0)",
     [](Op op) { return callAll("split_with_sizes", op.values()); }, "real(3,2), [2, 1]"},
    {"tensor_split.sections(Tensor self, SymInt sections, int dim=0)", sections, "real(5,2), 3"},
    {"tensor_split.indices(Tensor self, SymInt[] indices, int dim=0)",
     [](Op op) { return splitAt(op, op["indices"].shape()); }, "real(5,2), [1, 3]"},
    {"broadcast_tensors(Tensor[] tensors)", broadcastTogether, "[real(2,1), real(3)]"},
    {"meshgrid(Tensor[] tensors)", grids, "[real(2), real(3)]"},
    {"meshgrid.indexing(Tensor[] tensors, *, str indexing)", grids, "[real(2), real(3)], 'xy'"},
};

} // namespace

void defineReshapingOps(Registry& registry) {
    for (const auto& [schema, rule, sample, tags] : kComposites) {
        registry.op(schema).composite(rule).tag(tags).sample(arguments(sample));
    }
    for (const auto& [schema, rule, sample] : kListComposites) {
        registry.op(schema).compositeAll(rule).returnsList().sample(arguments(sample));
    }
}

} // namespace retrograde::ops
