// Indexing along one dimension: gather, scatter, index_select and their kin.

#include "core/ops/families.h"
#include "core/ops/indexing/selection.h"
#include "core/ops/support/strides.h"

#include <algorithm>
#include <cmath>

namespace retrograde::ops {
namespace {

/// These ops treat a tensor with no dimensions as a vector of one element.
Array atLeastVector(const Array& array) {
    return array.dim() == 0 ? array.viewed(unsqueezed(array, 0)) : array;
}

/// One element for each of `index`.
Selection elementsOf(const OpCall& op, const Array& array) {
    const Array self = atLeastVector(array);
    const Array index = atLeastVector(op.array("index"));
    const std::int64_t dim = wrapDim(op["dim"].integer(), self.dim());
    bool fits = index.dim() == self.dim();
    for (std::int64_t d = 0; fits && d < self.dim(); ++d) {
        fits = d == dim || index.sizes[d] <= self.sizes[d];
    }
    if (!fits) {
        refuse("an index of shape {} does not fit a tensor of shape {} along dimension {}", shapeText(index.sizes),
               shapeText(self.sizes), dim);
    }
    Selection selection{index.sizes, self.strides, offsetsAlong(index, self, dim, false, "RuntimeError")};
    selection.strides[dim] = 0;
    return selection;
}

/// One whole slice for each element of `index`.
Selection slicesOf(const OpCall& op, const Array& array, bool allowsNegative = false) {
    const Array self = atLeastVector(array);
    const Array index = op.array("index");
    const std::int64_t dim = wrapDim(op["dim"].integer(), self.dim());
    if (index.dim() > 1) {
        refuseIndex("{} needs a vector of indices, but their shape is {}", op.schema().name, shapeText(index.sizes));
    }
    Shape aligned(self.dim() - dim, 1);
    aligned[0] = index.numel();
    const Array offsets = offsetsAlong(index, self, dim, allowsNegative, "IndexError");
    Selection selection{self.sizes, self.strides, offsets.viewed(Layout::contiguous(aligned, DType::Int64))};
    selection.sizes[dim] = index.numel();
    selection.strides[dim] = 0;
    return selection;
}

/// Undoes atLeastVector on the output.
void dropDimIf(OpCall& op, bool wasScalar) {
    Array& result = *op.outputs.back();
    if (wasScalar && result.numel() == 1) {
        result = result.viewed(Layout::contiguous({}, result.dtype));
    }
}

Array copyOfSelf(OpCall& op) {
    const Array self = op.array("self");
    return copiedOutput(op, Layout::contiguous(self.sizes, self.dtype), self);
}

Array arrayOf(const Value& value) {
    return value.isTensor() ? value.tensor().array() : numberArray(value);
}

void gather(OpCall& op) {
    outputSelected(op, op.array("self"), elementsOf(op, op.array("self")));
    dropDimIf(op, op.tensor("index").dim() == 0);
}

/// The part of the source that the index covers.
Array scatteredValues(const OpCall& op, const Selection& selection) {
    if (!op.at(3).isTensor()) {
        return numberArray(op.at(3));
    }
    Array source = atLeastVector(op.array("src"));
    requireSameType(op, op.tensor("self").layout(), source);
    if (!std::equal(source.sizes.begin(), source.sizes.end(), selection.sizes.begin(), selection.sizes.end(),
                    std::greater_equal<>())) {
        refuse("a source of shape {} does not cover an index of shape {}", shapeText(source.sizes),
               shapeText(selection.sizes));
    }
    source.sizes = selection.sizes;
    return source;
}

template <Combining How>
void scatter(OpCall& op) {
    const Array result = copyOfSelf(op);
    const Selection selection = elementsOf(op, result);
    const Array values = scatteredValues(op, selection);
    if (op.hasValues()) {
        writeSelected(result, selection, values, How);
    }
}

Combining combiningOf(const std::string& reduce) {
    if (reduce == "sum" || reduce == "mean") {
        return Combining::Add;
    }
    if (reduce == "amax" || reduce == "amin") {
        return reduce == "amax" ? Combining::Max : Combining::Min;
    }
    throw Unsupported(fmt::format("scatter_reduce with reduce='{}' is not supported", reduce));
}

void scatterReduce(OpCall& op) {
    const Combining combining = combiningOf(op["reduce"].string());
    const bool includesSelf = op["include_self"].boolean();
    const Array result = copyOfSelf(op);
    const Selection selection = elementsOf(op, result);
    const Array values = scatteredValues(op, selection);
    if (!op.hasValues()) {
        return;
    }
    if (!includesSelf) {
        writeSelected(result, selection, combining == Combining::Add ? numberArray(0) : values, Combining::Assign);
    }
    writeSelected(result, selection, values, combining);
    if (op["reduce"].string() == "mean") {
        const Array counts = Array::full(result.sizes, DType::Float64, includesSelf ? 1 : 0);
        writeSelected(counts, selection, numberArray(1), Combining::Add);
        std::vector<double> means = result.toDoubles();
        for (std::size_t i = 0; i < means.size(); ++i) {
            means[i] /= std::max(counts.data<double>()[i], 1.0);
            means[i] = isFloating(result.dtype) ? means[i] : std::floor(means[i]);
        }
        copyInto(result, Array::fromDoubles(result.sizes, DType::Float64, means));
    }
}

Tensor gatheredGradient(Node n) {
    return aten("gather", n.grad(), n["dim"], n.saved("index"));
}

Tensor unscatteredGradient(Node n) {
    return aten("scatter.value", n.grad(), n["dim"], n.saved("index"), 0);
}

void scatterReduceDerivative(NodeCall& node) {
    const Tensor index = node.saved("index");
    const Tensor self = node.saved("self");
    const Tensor source = node.saved("src");
    const Value& dim = node["dim"];
    const std::string& reduce = node["reduce"].string();
    const auto gathered = [&](const Tensor& tensor) { return aten("gather", tensor, dim, index); };
    const auto withoutReplaced = [&](const Tensor& tensor) {
        return node["include_self"].boolean() ? tensor : aten("scatter.value", tensor, dim, index, 0);
    };
    // The elements that count towards a result share its gradient equally.
    Tensor selfCounts = aten("ones_like", self);
    Tensor sourceCounts = aten("ones_like", source);
    if (reduce == "amax" || reduce == "amin") {
        selfCounts = to(eq(self, node.saved("result")), self.dtype());
        sourceCounts = to(eq(source, gathered(node.saved("result"))), self.dtype());
    }
    Tensor share = node.grad();
    if (reduce != "sum") {
        const Tensor counts =
            aten("scatter_add", reduce == "mean" ? withoutReplaced(selfCounts) : selfCounts, dim, index, sourceCounts);
        share = share / aten("masked_fill.Scalar", counts, eq(counts, 0), 1);
    }
    if (node.needs("self")) {
        node.give("self", withoutReplaced(share * selfCounts));
    }
    if (node.needs("src")) {
        node.give("src", gathered(share) * sourceCounts);
    }
}

Tensor takenAlong(const Arguments& op) {
    const Tensor& self = op.tensor("self");
    const Tensor& indices = op.tensor("indices");
    if (op["dim"].isNone()) {
        return aten("gather", aten("view", self, Shape{-1}), 0, aten("view", indices, Shape{-1}));
    }
    if (self.dim() != indices.dim() || self.dim() == 0) {
        refuse("indices of shape {} do not fit a tensor of shape {}", shapeText(indices.sizes()),
               shapeText(self.sizes()));
    }
    const std::int64_t dim = wrapDim(op["dim"].integer(), self.dim());
    const auto broadcastBeside = [dim](const Tensor& tensor, Shape other) {
        other[dim] = tensor.size(dim);
        return expand(tensor, broadcastShapes(tensor.sizes(), other));
    };
    return aten("gather", broadcastBeside(self, indices.sizes()), dim, broadcastBeside(indices, self.sizes()));
}

Tensor oneHot(const Arguments& op) {
    const Tensor& self = op.tensor("self");
    std::int64_t classes = op["num_classes"].integer();
    if (self.dtype() != DType::Int64) {
        refuse("one_hot needs int64 classes, but got {}", dtypeName(self.dtype()));
    }
    if (classes == -1) {
        classes = aten("max", self).array().integerAt(0) + 1;
    }
    Shape sizes = self.sizes();
    sizes.push_back(classes);
    return aten("scatter_.value", zeros(sizes, DType::Int64), -1, unsqueeze(self, -1), 1);
}

void defineElementOps(Registry& registry) {
    registry.op("gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False)")
        .forward(gather)
        .node("GatherBackward0", {"self"})
        .saves("index")
        .saves("self")
        .derivative(selfFormula([](Node n) {
            return aten("scatter_add_", aten("new_zeros", n.grad(), n.sizes("self")), n["dim"], n.saved("index"),
                        n.grad());
        }))
        .tag(kCheap)
        .spelled(kMethod)
        .sample(arguments("real(3,3), 1, index<3>(2,4)"));
    registry.op("scatter.src(Tensor self, int dim, Tensor index, Tensor src)")
        .forward(scatter<Combining::Assign>)
        .alsoInPlace("scatter_.src")
        .node("ScatterBackward0", {"self", "src"})
        .saves("index")
        .derivative(formulas({{"self", unscatteredGradient}, {"src", gatheredGradient}}))
        .spelled(kMethod)
        .sample(arguments("real(2,3), 1, index<3>(2,1), real(2,1)"));
    registry.op("scatter.value(Tensor self, int dim, Tensor index, Scalar value)")
        .forward(scatter<Combining::Assign>)
        .alsoInPlace("scatter_.value")
        .node("ScatterBackward1", {"self"})
        .saves("index")
        .derivative(selfFormula(unscatteredGradient))
        .spelled(kMethod)
        .sample(arguments("real(3,2), 0, index<3>(2,2), 5"));
    registry.op("scatter_add(Tensor self, int dim, Tensor index, Tensor src)")
        .forward(scatter<Combining::Add>)
        .alsoInPlace("scatter_add_")
        .node("ScatterAddBackward0", {"self", "src"})
        .saves("index", {"src"})
        .derivative(formulas({{"self", sameGradient}, {"src", gatheredGradient}}))
        .spelled(kMethod)
        .sample(arguments("real(2,3), 1, index<3>(2,4), real(2,4)"));
    registry
        .op("scatter_reduce.two(Tensor self, int dim, Tensor index, Tensor src, str reduce, *, bool include_self=True)")
        .forward(scatterReduce)
        .alsoInPlace("scatter_reduce_.two")
        .node("ScatterReduceBackward0", {"self", "src"})
        .saves("index")
        .saves("self")
        .saves("src")
        .savesOutput()
        .derivative(scatterReduceDerivative)
        .sample(arguments("real(3), 0, longs(0,2,0,0), real(4), 'sum', False"))
        .sample(arguments("real(3), 0, longs(0,2,0,0), real(4), 'mean'"))
        .sample(arguments("real(3), 0, longs(0,2,0,0), real(4), 'amax', False"));
    registry.op("take_along_dim(Tensor self, Tensor indices, int? dim=None)")
        .composite(takenAlong)
        .sample(arguments("real(2,3), index<3>(1,2), 1"));
    registry.op("one_hot(Tensor self, int num_classes=-1)").composite(oneHot).sample(arguments("index<3>(2,2), 4"));
}

void selectSlices(OpCall& op) {
    outputSelected(op, op.array("self"), slicesOf(op, op.array("self")));
    dropDimIf(op, op.tensor("self").dim() == 0);
}

Array scaledBy(const Array& source, double factor) {
    std::vector<double> values = source.toDoubles();
    for (double& value : values) {
        value *= factor;
    }
    return Array::fromDoubles(source.sizes, source.dtype, values);
}

template <Combining How>
void writeSlices(OpCall& op) {
    const Array result = copyOfSelf(op);
    const Selection selection = slicesOf(op, result);
    const Array source = atLeastVector(op.array("source"));
    const double alpha = How == Combining::Add ? op["alpha"].real() : 1;
    requireSameType(op, result, source);
    if (source.sizes != selection.sizes) {
        refuse("{} needs a source of shape {}, but got {}", op.schema().name, shapeText(selection.sizes),
               shapeText(source.sizes));
    }
    if (op.hasValues()) {
        writeSelected(result, selection, alpha == 1 ? source : scaledBy(source, alpha), How);
    }
}

void fillSlices(OpCall& op) {
    const Array self = op.array("self");
    const Array result = copiedOutput(op, self.denseLike(), self);
    const Selection selection = slicesOf(op, result, true);
    const Array value = arrayOf(op["value"]);
    if (value.dim() != 0) {
        refuse("index_fill needs a value with no dimensions, but its shape is {}", shapeText(value.sizes));
    }
    if (op.hasValues()) {
        writeSelected(result, selection, value, Combining::Assign);
    }
}

Tensor selectedSlicesGradient(Node n) {
    return expand(aten("index_select", n.grad(), n["dim"], n.saved("index")), n.sizes("source"));
}

Tensor unfilledGradient(Node n) {
    return aten("index_fill.int_Scalar", n.grad(), n["dim"], n.saved("index"), 0);
}

Tensor fillValueGradient(Node n) {
    return aten("sum", n.grad() * aten("index_fill_.int_Scalar", zerosLike(n.grad()), n["dim"], n.saved("index"), 1));
}

void take(OpCall& op) {
    const Array self = op.array("self").packed();
    const Array index = op.array("index");
    const Array offsets = offsetsAlong(index, Layout::contiguous({self.numel()}, self.dtype), 0, true, "IndexError");
    outputSelected(op, self, {index.sizes, Shape(index.sizes.size(), 0), offsets});
}

Tensor takeGradient(Node n) {
    const Tensor flat = zeros({n.layout("self").numel()}, n.grad().dtype());
    return aten("view", aten("index_put_", flat, Value::List{n.saved("index")}, n.grad(), true), n.sizes("self"));
}

void defineSliceOps(Registry& registry) {
    registry.op("index_select(Tensor self, int dim, Tensor index)")
        .forward(selectSlices)
        .node("IndexSelectBackward0", {"self"})
        .saves("index")
        .derivative(selfFormula([](Node n) {
            return aten("index_add_", aten("new_zeros", n.grad(), n.sizes("self")), n["dim"], n.saved("index"),
                        n.grad());
        }))
        .spelled(kMethod)
        .sample(arguments("real(2,3,2), 1, longs(2,0,2)"));
    registry.op("index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1)")
        .forward(writeSlices<Combining::Add>)
        .alsoInPlace("index_add_")
        .node("IndexAddBackward0", {"self", "source"})
        .saves("index", {"source"})
        .saves("source", {"source"})
        .derivative(formulas({{"self", sameGradient},
                              {"source", [](Node n) { return scaled(selectedSlicesGradient(n), n["alpha"].real()); }}}))
        .spelled(kMethod)
        .sample(arguments("real(3,2), 0, longs(2,2), real(2,2), 3"));
    registry.op("index_copy(Tensor self, int dim, Tensor index, Tensor source)")
        .forward(writeSlices<Combining::Assign>)
        .alsoInPlace("index_copy_")
        .node("IndexCopyBackward0", {"self", "source"})
        .saves("index")
        .saves("source", {"source"})
        .derivative(formulas({{"self", unfilledGradient}, {"source", selectedSlicesGradient}}))
        .spelled(kMethod)
        .sample(arguments("real(2,3), 1, longs(2,0), real(2,2)"));
    registry.op("index_fill.int_Scalar(Tensor self, int dim, Tensor index, Scalar value)")
        .forward(fillSlices)
        .alsoInPlace("index_fill_.int_Scalar")
        .node("IndexFillBackward0", {"self"})
        .saves("index")
        .derivative(selfFormula(unfilledGradient))
        .tag(kAllowsOverlap)
        .spelled(kMethod)
        .sample(arguments("real(2,3), 1, longs(-1,0), 5"));
    registry.op("index_fill.int_Tensor(Tensor self, int dim, Tensor index, Tensor value)")
        .forward(fillSlices)
        .alsoInPlace("index_fill_.int_Tensor")
        .node("IndexFillBackward1", {"self", "value"})
        .saves("index")
        .derivative(formulas({{"self", unfilledGradient}, {"value", fillValueGradient}}))
        .tag(kAllowsOverlap)
        .spelled(kMethod)
        .sample(arguments("real(2,3), 1, longs(2,2), real()"));
    registry.op("take(Tensor self, Tensor index)")
        .forward(take)
        .node("TakeBackward0", {"self"})
        .saves("index")
        .saves("self")
        .derivative(selfFormula(takeGradient))
        .sample(arguments("real(2,3), index<6>(2,2)"));
}

} // namespace

void defineGatherOps(Registry& registry) {
    defineElementOps(registry);
    defineSliceOps(registry);
}

} // namespace retrograde::ops
