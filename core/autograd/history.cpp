#include "core/autograd/history.h"

#include "core/autograd/nodes.h"
#include "core/trace/fault_detail.h"

#include <algorithm>

namespace retrograde {
namespace {

const char* describe(ViewOrigin origin) {
    switch (origin) {
    case ViewOrigin::MultiOutput:
        return "is one of several views that one call returned";
    case ViewOrigin::NoGrad:
        return "is a view made in no_grad mode";
    case ViewOrigin::Inference:
        return "is a view made in inference mode";
    case ViewOrigin::CustomFunction:
        return "is a view that a custom Function returned";
    case ViewOrigin::Default:
        break;
    }
    return "is a view";
}

/// Autograd cannot rebuild the history of a view that it did not make in the ordinary way.
void checkViewMayChange(Variable& view, bool isBeingWritten) {
    if (view.viewOrigin == ViewOrigin::Default) {
        return;
    }
    Runtime& runtime = view.runtime;
    runtime.complain(
        {.kind = FaultKind::ViewModified,
         .message = std::string("the tensor ") + describe(view.viewOrigin) +
                    (isBeingWritten ? ", and is written in place" : ", and its memory has since been written in place"),
         .tensor = view.id,
         .blame = isBeingWritten ? runtime.context.stack : firstWriteSinceGradFn(view)});
    view.viewOrigin = ViewOrigin::Default;
}

bool isStale(const Variable& view) {
    return view.base && view.gradFnVersion != view.runtime.version(view.counter) &&
           (view.gradFn.node || view.base.requiresGrad());
}

NodePtr accumulatorOf(const Tensor& leaf) {
    Variable& variable = *leaf.variable();
    if (variable.borrowedAccumulator) {
        return variable.borrowedAccumulator;
    }
    if (variable.accumulator != nullptr && variable.accumulator->references > 0) {
        return variable.accumulator;
    }
    return new AccumulateGrad(leaf);
}

} // namespace

StackId firstWriteSinceGradFn(const Variable& view) {
    const auto& writes = view.runtime.trace().writes;
    StackId found;
    for (auto write = writes.rbegin(); write != writes.rend(); ++write) {
        if (write->counter == view.counter && write->kind != WriteKind::Unchecked &&
            write->kind != WriteKind::External) {
            if (write->version <= view.gradFnVersion) {
                break;
            }
            found = write->stack;
        }
    }
    return found;
}

const Edge& gradFnOf(const Tensor& tensor) {
    Variable& view = *tensor.variable();
    if (isStale(view)) {
        checkViewMayChange(view, false);
        view.gradFnVersion = static_cast<std::uint32_t>(tensor.version());
        setHistory(tensor, addOutput(new AsStridedNode(tensor), tensor));
    }
    return view.gradFn;
}

Symbol gradFnName(const Tensor& tensor) {
    const Variable& variable = *tensor.variable();
    if (isStale(variable) && variable.viewOrigin == ViewOrigin::Default) {
        return AsStridedNode::kName;
    }
    return variable.gradFn.node ? variable.runtime.trace().nodes[variable.gradFn.node->id].name : Symbol();
}

Edge gradientEdge(const Tensor& tensor) {
    if (!tensor) {
        return {};
    }
    if (const Edge& edge = gradFnOf(tensor); edge.node) {
        return edge;
    }
    return {tensor.variable()->requiresGrad ? accumulatorOf(tensor) : nullptr, 0};
}

void setHistory(const Tensor& tensor, Edge edge) {
    Variable& variable = *tensor.variable();
    if (variable.retainsGrad) {
        // Unlike its hooks, `retain_grad` follows a tensor to its new node.
        if (variable.gradFn.node) {
            std::erase_if(variable.gradFn.node->watch().retained,
                          [&](Retained entry) { return entry.tensor == variable.id; });
        }
        edge.node->watch().retained.push_back({variable.id, edge.port});
    }
    TensorRecord& record = variable.runtime.trace().tensors[variable.id];
    record.requiresGrad = true;
    record.gradFn = record.gradFn ? record.gradFn : edge.node->id;
    variable.gradFn = std::move(edge);
    if (variable.base) {
        variable.gradFnVersion = static_cast<std::uint32_t>(tensor.version());
    }
}

void rebaseHistory(const Tensor& tensor, Edge edge) {
    const Tensor base = tensor.base();
    if (!base) {
        setHistory(tensor, std::move(edge));
        return;
    }
    checkViewMayChange(*tensor.variable(), true);
    setHistory(base, addOutput(new CopySlices(tensor, std::move(edge.node)), base));
    gradFnOf(tensor);
}

Edge addOutput(const NodePtr& node, const Tensor& output) {
    TensorId& first = node->runtime.trace().nodes[node->id].tensor;
    first = first ? first : output.id();
    node->ports.push_back(output ? &output.layout() : nullptr);
    return {node, static_cast<std::uint32_t>(node->ports.size() - 1)};
}

bool checkInPlace(const Tensor& tensor) {
    Variable& variable = *tensor.variable();
    if (variable.base) {
        checkViewMayChange(variable, true);
    }
    return checkNotLeaf(tensor);
}

bool checkNotLeaf(const Tensor& tensor) {
    const Variable& variable = *tensor.variable();
    const bool isViewOfLeaf = variable.base && variable.base.isLeaf();
    if (tensor.requiresGrad() && (isViewOfLeaf || tensor.isLeaf())) {
        variable.runtime.complain({.kind = FaultKind::LeafModified,
                                   .message = std::string(isViewOfLeaf ? "a view of a leaf" : "a leaf") +
                                              " that requires grad is written in place with grad mode on",
                                   .tensor = variable.id,
                                   .blame = variable.runtime.context.stack});
        return false;
    }
    return true;
}

Tensor makeView(const Tensor& source, const Layout& layout, bool isOneOfSeveral) {
    const Variable& from = *source.variable();
    Runtime& runtime = from.runtime;
    Tensor tensor = runtime.makeAlias(from.storage, runtime.intern(layout), from.counter, from.id, Origin::View);
    if (from.isInference) {
        return tensor;
    }
    Variable& view = *tensor.variable();
    view.base = from.base ? from.base : source;
    view.gradFnVersion = runtime.version(view.counter);
    if (runtime.context.inferenceMode || from.viewOrigin == ViewOrigin::Inference) {
        view.viewOrigin = ViewOrigin::Inference;
    } else if (!runtime.context.gradMode) {
        view.viewOrigin = ViewOrigin::NoGrad;
    } else {
        view.viewOrigin = isOneOfSeveral ? ViewOrigin::MultiOutput : from.viewOrigin;
    }
    TensorRecord& record = runtime.trace().tensors[view.id];
    record.base = view.base.id();
    record.requiresGrad = view.base.requiresGrad();
    return tensor;
}

void detachInPlace(const Tensor& tensor) {
    if (tensor.isView()) {
        tensor.variable()->runtime.fail(
            {.kind = FaultKind::ViewModified,
             .detail = FaultDetail::ViewDetached,
             .message = "a view cannot be detached in place; `detach()` gives a detached alias of it",
             .tensor = tensor.id()});
    }
    Variable& variable = *tensor.variable();
    variable.requiresGrad = false;
    variable.gradFn = {};
}

void retainGrad(const Tensor& tensor) {
    Variable& variable = *tensor.variable();
    if (!tensor.isLeaf() && !variable.retainsGrad) {
        const Edge& edge = gradFnOf(tensor);
        edge.node->watch().retained.push_back({variable.id, edge.port});
        variable.runtime.retainGrad(variable);
    }
}

} // namespace retrograde
