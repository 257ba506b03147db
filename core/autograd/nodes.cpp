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

/// Note [Views of another type]: a storage holds elements of one type, so the result of `view_as_complex` and the
/// like has a storage of its own, and shares only its base and version counter. Values cannot pass between the two.
Tensor unknownGradient(const Layout& layout) {
    return constant(Array::shapeOnly(layout.denseLike()));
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
    } else if (!createsGraph && incoming.variable()->references == 1 && fitsLeaf(incoming.layout(), leaf.layout())) {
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
    if (viewLayout.dtype != baseLayout.dtype) {
        Tensors unknown{unknownGradient(viewLayout)};
        Tensors results = NodePtr(wrapped)->apply(unknown);
        results.resize(edges.size());
        results[0] = unknownGradient(baseLayout);
        return results;
    }
    const Tensor whole = copyWithStrides(gradients[0], baseLayout.strides);
    const Tensor slice =
        call("as_strided", {whole, viewLayout.sizes, viewLayout.strides, viewLayout.offset - baseLayout.offset});
    Tensors inner{call("clone", {slice, "contiguous_format"})};
    const NodePtr node = wrapped;
    const bool wantsBase = runtime.context.wanted[0];
    Tensors results = node->apply(inner);
    results.resize(edges.size());
    if (wantsBase) {
        call("copy_", {slice, results[0] ? results[0] : zerosLike(viewLayout)});
    }
    results[0] = wantsBase ? whole : Tensor();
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
    if (viewLayout.dtype != baseLayout.dtype) {
        return {unknownGradient(baseLayout)};
    }
    return {call("as_strided_backward", {gradients[0], baseLayout.sizes, baseLayout.strides, baseLayout.offset,
                                         viewLayout.sizes, viewLayout.strides, viewLayout.offset})};
}

} // namespace retrograde
