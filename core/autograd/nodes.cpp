#include "core/autograd/nodes.h"

#include "core/autograd/history.h"

namespace retrograde {
namespace {

const Symbol kAccumulateGrad("AccumulateGrad");
const Symbol kCopySlices("CopySlices");

/// `.grad` has the strides of a dense leaf, and is otherwise contiguous.
bool fitsLeaf(const Layout& gradient, const Layout& leaf) {
    if (!leaf.isDense()) {
        return gradient.isContiguous();
    }
    for (std::size_t d = 0; d < leaf.sizes.size(); ++d) {
        if (leaf.sizes[d] == 1 ? gradient.strides[d] == 0 : gradient.strides[d] != leaf.strides[d]) {
            return false;
        }
    }
    return true;
}

Tensor copyWithStrides(const Tensor& source, const Shape& strides) {
    return call("copy_", {call("empty_strided", {source.sizes(), strides, source.dtype()}), source});
}

/// Note [Views of another type]: complex numbers and their parts lie in one storage. Any other view that changes the
/// type has a storage of its own, and shares only its base and version counter. Values cannot pass between the two.
bool areUnrelatedTypes(const Layout& base, const Layout& view) {
    return realTypeOf(base.dtype) != realTypeOf(view.dtype);
}

Tensor unknownGradient(const Layout& layout) {
    return constant(Array::shapeOnly(layout.denseLike()));
}

/// The gradient of what the storage holds, in real numbers, from that of a tensor with this layout.
Tensor gradientOfPairs(const Tensor& gradient, const Layout& layout) {
    if (!isComplex(layout.dtype)) {
        return gradient;
    }
    return call("view_as_real", {call(layout.isConjugate ? "_conj_physical" : "clone", {gradient})});
}

Tensor gradientFromPairs(const Tensor& pairs, const Layout& layout) {
    if (!isComplex(layout.dtype)) {
        return pairs;
    }
    const Tensor gradient = call("view_as_complex", {call("clone", {pairs, "contiguous_format"})});
    return layout.isConjugate ? call("_conj_physical", {gradient}) : gradient;
}

} // namespace

Tensor zerosLike(const Layout& layout) {
    return call("zeros", {layout.sizes, layout.dtype});
}

AccumulateGrad::AccumulateGrad(Tensor tensor)
    : Node(tensor.variable()->runtime, kAccumulateGrad, NodeKind::AccumulateGrad), leaf(std::move(tensor)) {
    leaf.variable()->accumulator = this;
    ports.push_back(&leaf.layout());
    NodeRecord& record = runtime.trace().nodes[id];
    record.tensor = leaf.id();
    record.stack = runtime.trace().tensors[leaf.id()].stack;
}

AccumulateGrad::~AccumulateGrad() {
    if (leaf.variable()->accumulator == this) {
        leaf.variable()->accumulator = nullptr;
    }
}

Tensors AccumulateGrad::apply(Tensors& gradients) {
    const Tensor& incoming = gradients[0];
    if (!incoming) {
        return {};
    }
    if (gradFnOf(leaf).node) {
        runtime.fail({.kind = FaultKind::LeafModified,
                      .message = "a leaf was given a history by an in-place op after the graph had used it",
                      .tensor = leaf.id(),
                      .blame = runtime.trace().nodes[leaf.variable()->gradFn.node->id].stack});
    }
    if (!leaf.requiresGrad()) {
        return {};
    }
    Tensor& grad = leaf.variable()->grad;
    const bool createsGraph = runtime.context.gradMode;
    if (grad) {
        // A sparse gradient is recorded with strides of zero and no values, and is replaced by the sum.
        const bool isSparse = !grad.hasValues() && grad.layout().hasInternalOverlap();
        grad = call(createsGraph || isSparse ? "add.Tensor" : "add_.Tensor", {grad, incoming});
    } else if (!createsGraph && incoming.variable()->references == 1 && !incoming.layout().isConjugate &&
               fitsLeaf(incoming.layout(), leaf.layout())) {
        grad = runtime.makeAlias(incoming, Origin::Detach); // Nobody else holds it, so no copy is needed.
    } else if (leaf.layout().isDense()) {
        grad = copyWithStrides(incoming, leaf.strides());
    } else {
        grad = call("clone", {incoming, "contiguous_format"});
    }
    runtime.trace().runs[runtime.context.run].accumulated = grad.id();
    return {};
}

CopySlices::CopySlices(const Tensor& view, NodePtr inPlaceNode)
    : Node(inPlaceNode->runtime, kCopySlices, NodeKind::CopySlices), baseLayout(view.base().layout()),
      viewLayout(view.layout()), wrapped(std::move(inPlaceNode)) {
    edges = wrapped->edges;
    edges.resize(std::max<std::size_t>(edges.size(), 1));
    edges[0] = gradientEdge(view.base());
    runtime.recordEdges(*this);
    Trace& trace = runtime.trace();
    trace.nodes[wrapped->id].wrapper = id;
    NodeRecord& record = trace.nodes[id];
    record.wrapped = wrapped->id;
    record.op = trace.nodes[wrapped->id].op;
    record.function = trace.nodes[wrapped->id].function;
}

Tensors CopySlices::apply(Tensors& gradients) {
    if (!gradients[0]) {
        return Tensors(edges.size());
    }
    if (released) {
        runtime.complain({.kind = FaultKind::GraphFreed,
                          .message = "an earlier backward call freed the node of the write through a view"});
    }
    if (areUnrelatedTypes(baseLayout, viewLayout)) {
        Tensors unknown{unknownGradient(viewLayout)};
        Tensors results = NodePtr(wrapped)->apply(unknown);
        results.resize(edges.size());
        results[0] = unknownGradient(baseLayout);
        return results;
    }
    const Layout base = baseLayout.asPairs();
    const Layout view = viewLayout.asPairs();
    const Tensor whole = copyWithStrides(gradientOfPairs(gradients[0], baseLayout), base.strides);
    const Tensor slice = call("as_strided", {whole, view.sizes, view.strides, view.offset - base.offset});
    Tensors inner{gradientFromPairs(call("clone", {slice, "contiguous_format"}), viewLayout)};
    const NodePtr node = wrapped;
    const bool wantsBase = runtime.context.wanted[0];
    Tensors results = node->apply(inner);
    results.resize(edges.size());
    if (wantsBase) {
        call("copy_", {slice, results[0] ? gradientOfPairs(results[0], viewLayout) : zerosLike(view)});
    }
    results[0] = wantsBase ? gradientFromPairs(whole, baseLayout) : Tensor();
    return results;
}

void CopySlices::release(CallId by) {
    released = true;
    if (wrapped && !runtime.options.keepGoing) {
        wrapped->release(by);
        wrapped = nullptr;
    }
}

void CopySlices::clear() {
    Node::clear();
    wrapped = nullptr;
}

AsStridedNode::AsStridedNode(const Tensor& view)
    : Node(view.variable()->runtime, kName, NodeKind::AsStrided), baseLayout(view.base().layout()),
      viewLayout(view.layout()) {
    edges.push_back(gradientEdge(view.base()));
    runtime.recordEdges(*this);
}

Tensors AsStridedNode::apply(Tensors& gradients) {
    if (!gradients[0] || !runtime.context.wanted[0]) {
        return Tensors(1);
    }
    if (areUnrelatedTypes(baseLayout, viewLayout)) {
        return {unknownGradient(baseLayout)};
    }
    const Layout base = baseLayout.asPairs();
    const Layout view = viewLayout.asPairs();
    const Tensor pairs =
        call("as_strided_backward", {gradientOfPairs(gradients[0], viewLayout), base.sizes, base.strides, base.offset,
                                     view.sizes, view.strides, view.offset});
    return {gradientFromPairs(pairs, baseLayout)};
}

} // namespace retrograde
