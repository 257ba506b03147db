#include "core/autograd/output_limit.h"
#include "core/ops/families.h"
#include "core/ops/support/definition.h"
#include "core/ops/support/strides.h"

namespace retrograde::ops {
namespace {

const Layout& selfLayout(const Arguments& op) {
    return op.at(0).tensor().layout();
}

Layout same(const Arguments& op) {
    return selfLayout(op);
}

Layout resized(const Arguments& op) {
    const Layout& self = selfLayout(op);
    Shape sizes = inferSizes(op["size"].shape(), self.numel());
    auto strides = viewStrides(self, sizes);
    if (!strides) {
        refuse("a tensor of shape {} with strides {} cannot be viewed as {}; use reshape", shapeText(self.sizes),
               shapeText(self.strides), shapeText(sizes));
    }
    return {std::move(sizes), std::move(*strides), self.offset, self.dtype};
}

Layout restrided(const Arguments& op) {
    Layout layout{op["size"].shape(), op["stride"].shape(), selfLayout(op).offset, selfLayout(op).dtype};
    requireValidStrides(layout);
    return layout;
}

Layout swapped(Layout layout, std::int64_t a, std::int64_t b) {
    a = wrapDim(a, layout.dim());
    b = wrapDim(b, layout.dim());
    if (a != b) {
        std::swap(layout.sizes[a], layout.sizes[b]);
        std::swap(layout.strides[a], layout.strides[b]);
    }
    return layout;
}

Layout matrixTransposed(const Arguments& op) {
    if (selfLayout(op).dim() > 2) {
        refuse("t() takes at most 2 dimensions, but the shape is {}", shapeText(selfLayout(op).sizes));
    }
    return swapped(selfLayout(op), 0, -1);
}

Layout transposed(const Arguments& op) {
    return swapped(selfLayout(op), op["dim0"].integer(), op["dim1"].integer());
}

Layout reordered(const Arguments& op) {
    const Layout& self = selfLayout(op);
    const Shape dims = op["dims"].shape();
    if (dims.size() != self.sizes.size()) {
        refuse("the order {} does not fit a tensor of shape {}", shapeText(dims), shapeText(self.sizes));
    }
    return permuted(self, wrapDims(dims, self.dim()));
}

Tensor inverselyPermuted(Node n) {
    const Shape dims = wrapDims(n["dims"].shape(), n.grad().dim());
    Shape inverse(dims.size());
    for (std::size_t d = 0; d < dims.size(); ++d) {
        inverse[dims[d]] = static_cast<std::int64_t>(d);
    }
    return aten("permute", n.grad(), inverse);
}

Layout broadcast(const Arguments& op) {
    const Layout& self = selfLayout(op);
    Layout result{op["size"].shape(), {}, self.offset, self.dtype};
    const std::int64_t leading = result.dim() - self.dim();
    const auto mismatch = [&] {
        refuse("a tensor of shape {} cannot be expanded to {}", shapeText(self.sizes), shapeText(op["size"].shape()));
    };
    if (leading < 0) {
        mismatch();
    }
    result.strides.resize(result.sizes.size());
    for (std::int64_t d = result.dim() - 1; d >= 0; --d) {
        const bool isNew = d < leading;
        const std::int64_t size = isNew ? 1 : self.sizes[d - leading];
        if (result.sizes[d] == -1 && !isNew) {
            result.sizes[d] = size;
        }
        if (result.sizes[d] != size) {
            if (size != 1 || result.sizes[d] < 0) {
                mismatch();
            }
        } else if (!isNew) {
            result.strides[d] = self.strides[d - leading];
        } else if (self.dim() > 0) {
            result.strides[d] = result.sizes[d + 1] * result.strides[d + 1];
        }
    }
    numel(result.sizes); // Refuses a count that overflows.
    return result;
}

/// The dimensions of size 1 among `dims`, in rising order.
Shape squeezable(const Layout& layout, const Shape& dims) {
    const Shape wanted = wrapDims(dims, layout.dim());
    Shape found;
    for (std::int64_t d = 0; d < layout.dim(); ++d) {
        if (layout.sizes[d] == 1 && contains(wanted, d)) {
            found.push_back(d);
        }
    }
    return found;
}

Layout squeezed(const Arguments& op) {
    Layout layout = selfLayout(op);
    const Shape dims = squeezable(layout, op.values().size() > 1 ? op.at(1).shape() : allDims(layout.dim()));
    for (auto dim = dims.rbegin(); dim != dims.rend(); ++dim) {
        layout = selected(std::move(layout), *dim, 0);
    }
    return layout;
}

Tensor unsqueezedGradient(Node n, const Shape& dims) {
    Tensor gradient = n.grad();
    for (const std::int64_t dim : squeezable(n.layout("self"), dims)) {
        gradient = unsqueeze(gradient, dim);
    }
    return gradient;
}

Layout withNewDim(const Arguments& op) {
    return unsqueezed(selfLayout(op), wrapDim(op["dim"].integer(), selfLayout(op).dim() + 1));
}

Tensor reshapedGradient(Node n) {
    return reshape(n.grad(), n.sizes("self"));
}

struct View {
    const char* schema;
    OpFacts facts;
    Layout (*rule)(const Arguments&);
    const char* node;
    Formula formula;
    const char* sample;
    /// The overload that changes the tensor's own layout in the same way, and its node.
    const char* inPlace = nullptr;
    const char* inPlaceNode = nullptr;
};

constexpr OpFacts kFreeMethod{.tags = kFreeView, .spelling = kMethod};
constexpr OpFacts kPlainMethod{.spelling = kMethod};

const View kViews[] = {
    {"alias(Tensor self)", {.tags = kFreeView}, same, "AliasBackward0", sameGradient, "real(2,3)"},
    {"view(Tensor self, SymInt[] size)",
     {.tags = kFreeView | kReshapes, .spelling = kMethod},
     resized,
     "ViewBackward0",
     reshapedGradient,
     "real(2,3,2), [-1, 1, 2]"},
    {"_reshape_alias(Tensor self, SymInt[] size, SymInt[] stride)",
     {.tags = kFreeView | kReshapes, .spelling = kOverload.knownAs("reshape")},
     restrided,
     "ReshapeAliasBackward0",
     reshapedGradient,
     "real(6), [3, 2], [2, 1]"},
    {"t(Tensor self)", kFreeMethod, matrixTransposed, "TBackward0", [](Node n) { return aten("t", n.grad()); },
     "real(2,3)", "t_", "TBackward1"},
    {"transpose.int(Tensor self, int dim0, int dim1)", kPlainMethod, transposed, "TransposeBackward0",
     [](Node n) { return aten("transpose.int", n.grad(), n["dim0"], n["dim1"]); }, "real(2,3,2), 0, -2", "transpose_",
     "TransposeBackward1"},
    {"permute(Tensor self, int[] dims)", kFreeMethod, reordered, "PermuteBackward0", inverselyPermuted,
     "real(2,3,2), [1, -1, 0]"},
    {"expand(Tensor self, SymInt[] size, *, bool implicit=False)", kFreeMethod, broadcast, "ExpandBackward0",
     [](Node n) { return sumTo(n.grad(), n.sizes("self")); }, "real(3,1), [2, 1, -1, 2]"},
    {"squeeze(Tensor self)", kFreeMethod, squeezed, "SqueezeBackward0",
     [](Node n) { return unsqueezedGradient(n, allDims(n.layout("self").dim())); }, "real(1,3,1)", "squeeze_",
     "SqueezeBackward3"},
    {"squeeze.dim(Tensor self, int dim)", kFreeMethod, squeezed, "SqueezeBackward1",
     [](Node n) { return unsqueezedGradient(n, n["dim"].shape()); }, "real(1,3,1), -1", "squeeze_.dim",
     "SqueezeBackward4"},
    {"squeeze.dims(Tensor self, int[] dim)", kFreeMethod, squeezed, "SqueezeBackward2",
     [](Node n) { return unsqueezedGradient(n, n["dim"].shape()); }, "real(1,3,1), [0, 1]", "squeeze_.dims",
     "SqueezeBackward5"},
    {"unsqueeze(Tensor self, int dim)",
     {.tags = kFreeView | kAddsDimension, .spelling = kMethod},
     withNewDim,
     "UnsqueezeBackward0",
     [](Node n) { return aten("squeeze.dim", n.grad(), n["dim"]); },
     "real(2,3), -2",
     "unsqueeze_",
     "UnsqueezeBackward1"},
    {"select.int(Tensor self, int dim, SymInt index)",
     {.tags = kFreeView, .spelling = kMethod.withIdiom(Spelling::Idiom::Index)},
     [](const Arguments& op) { return selectedChecked(selfLayout(op), op["dim"].integer(), op["index"].integer()); },
     "SelectBackward0",
     [](Node n) { return aten("select_backward", n.grad(), n.sizes("self"), n["dim"], n["index"]); },
     "real(2,3), 1, -1"},
    {"slice.Tensor(Tensor self, int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1)",
     {.tags = kFreeView, .spelling = kOverload.withIdiom(Spelling::Idiom::Slice)},
     [](const Arguments& op) {
         return sliced(selfLayout(op), op["dim"].integer(), op["start"], op["end"], op["step"].integer());
     },
     "SliceBackward0",
     [](Node n) {
         const Value start = n["start"].isNone() ? Value(0) : n["start"];
         const Value end = n["end"].isNone() ? Value(INT64_MAX) : n["end"];
         return aten("slice_backward", n.grad(), n.sizes("self"), n["dim"], start, end, n["step"]);
     },
     "real(2,5), 1, -4, None, 2"},
    {"diagonal(Tensor self, int offset=0, int dim1=0, int dim2=1)", kPlainMethod,
     [](const Arguments& op) {
         return diagonalOf(selfLayout(op), op["offset"].integer(), op["dim1"].integer(), op["dim2"].integer());
     },
     "DiagonalBackward0",
     [](Node n) { return aten("diagonal_backward", n.grad(), n.sizes("self"), n["offset"], n["dim1"], n["dim2"]); },
     "real(3,2,3), -1, 0, 2"},
    {"unfold(Tensor self, int dimension, int size, int step)", kPlainMethod,
     [](const Arguments& op) {
         return unfolded(selfLayout(op), op["dimension"].integer(), op["size"].integer(), op["step"].integer());
     },
     "UnfoldBackward0",
     [](Node n) { return aten("unfold_backward", n.grad(), n.sizes("self"), n["dimension"], n["size"], n["step"]); },
     "real(6,2), 0, 3, 2"},
};

void define(Registry& registry, const View& view) {
    const std::string_view schema = view.schema;
    registry.op(schema)
        .view(view.rule)
        .facts(view.facts)
        .node(view.node, {"self"})
        .derivative(selfFormula(view.formula))
        .sample(arguments(view.sample));
    if (view.inPlace != nullptr) {
        const std::size_t open = schema.find('(');
        registry.op(fmt::format("{}{}", view.inPlace, schema.substr(open)))
            .view(view.rule)
            .facts(view.facts)
            .writesSelf(schema.substr(0, open))
            .node(view.inPlaceNode, {"self"})
            .derivative(selfFormula(view.formula))
            .sample(arguments(view.sample));
    }
}

std::int64_t splitDim(const Arguments& op) {
    if (selfLayout(op).dim() == 0) {
        throw OpError("a tensor with no dimensions cannot be split",
                      op.schema().name == "unbind" ? "IndexError" : "RuntimeError");
    }
    return wrapDim(op["dim"].integer(), selfLayout(op).dim());
}

ViewLayouts splitEvenly(const Arguments& op) {
    const Layout& self = selfLayout(op);
    const std::int64_t dim = splitDim(op);
    const std::int64_t length = op["split_size"].integer();
    if (length < 0 || (length == 0 && self.sizes[dim] != 0)) {
        refuse("cannot split {} elements into pieces of {}", self.sizes[dim], length);
    }
    requireRoomForOutputs(length == 0 ? 1 : self.sizes[dim] / length);
    ViewLayouts pieces;
    std::int64_t start = 0;
    do {
        pieces.push_back(narrowed(self, dim, start, std::min(length, self.sizes[dim] - start)));
        start += pieces.back().sizes[dim];
    } while (start < self.sizes[dim]);
    return pieces;
}

ViewLayouts splitBySizes(const Arguments& op) {
    const Layout& self = selfLayout(op);
    const std::int64_t dim = splitDim(op);
    const Shape lengths = op["split_sizes"].shape();
    requireRoomForOutputs(std::ssize(lengths));
    ViewLayouts pieces;
    std::int64_t start = 0;
    for (const std::int64_t length : lengths) {
        if (length < 0 || length > self.sizes[dim] - start) {
            break;
        }
        pieces.push_back(narrowed(self, dim, start, length));
        start += length;
    }
    if (start != self.sizes[dim] || pieces.size() != lengths.size()) {
        refuse("cannot split {} elements into pieces of {}", self.sizes[dim], shapeText(lengths));
    }
    return pieces;
}

ViewLayouts unbound(const Arguments& op) {
    const std::int64_t dim = splitDim(op);
    requireRoomForOutputs(selfLayout(op).sizes[dim]);
    ViewLayouts pieces;
    for (std::int64_t index = 0; index < selfLayout(op).sizes[dim]; ++index) {
        pieces.push_back(selected(selfLayout(op), dim, index));
    }
    return pieces;
}

void joinPieces(NodeCall& node) {
    std::vector<Tensor> pieces;
    pieces.reserve(node.outputCount());
    for (std::size_t i = 0; i < node.outputCount(); ++i) {
        pieces.push_back(node.gradOrZeros(i));
    }
    node.give("self", aten("cat", pieces, node["dim"]));
}

void stackPieces(NodeCall& node) {
    std::vector<Tensor> pieces;
    pieces.reserve(node.outputCount());
    for (std::size_t i = 0; i < node.outputCount(); ++i) {
        const Layout& piece = node.outputLayout(i);
        pieces.push_back(node.grad(i) ? node.grad(i) : expand(zeros({}, piece.dtype), piece.sizes));
    }
    node.give("self", aten("stack", pieces, node["dim"]));
}

void defineSplits(Registry& registry, bool tracked) {
    const char* prefix = tracked ? "" : "unsafe_";
    const char* nodePrefix = tracked ? "" : "Unsafe";
    const OpTrait kind = tracked ? kMultiOutputView : kUntrackedView;
    const Spelling spelling = tracked ? kMethod : kOverload;
    registry.op(fmt::format("{}split.Tensor(Tensor self, SymInt split_size, int dim=0)", prefix))
        .views(splitEvenly)
        .node(fmt::format("{}SplitBackward0", nodePrefix), {"self"})
        .derivative(joinPieces)
        .tag(tracked ? kind | kSplits | kFreeView : kind | kSplits)
        .spelled(spelling)
        .sample(arguments("real(2,5), 2, 1"));
    registry.op(fmt::format("{}split_with_sizes(Tensor self, SymInt[] split_sizes, int dim=0)", prefix))
        .views(splitBySizes)
        .node(fmt::format("{}SplitWithSizesBackward0", nodePrefix), {"self"})
        .derivative(joinPieces)
        .tag(kind | kSplits)
        .spelled(spelling)
        .sample(arguments("real(4,2), [1, 3]"));
}

} // namespace

void defineViewOps(Registry& registry) {
    for (const View& view : kViews) {
        define(registry, view);
    }
    registry.op("detach(Tensor self)").view(same).spelled(kMethod).sample(arguments("real(2,3)"));
    registry.op("_unsafe_view(Tensor self, SymInt[] size)")
        .view(resized)
        .node("UnsafeViewBackward0", {"self"})
        .derivative(selfFormula(reshapedGradient))
        .tag(kUntrackedView | kCheap | kReshapes)
        .spelled(kOverload.knownAs("view"))
        .sample(arguments("real(2,3), [6]"));
    defineSplits(registry, true);
    defineSplits(registry, false);
    registry.op("unbind.int(Tensor self, int dim=0)")
        .views(unbound)
        .node("UnbindBackward0", {"self"})
        .derivative(stackPieces)
        .tag(kMultiOutputView | kSplits)
        .spelled(kMethod)
        .sample(arguments("real(2,3), -1"));
}

} // namespace retrograde::ops
