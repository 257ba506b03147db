#include "core/autograd/function.h"

#include "core/autograd/history.h"
#include "core/autograd/nodes.h"
#include "core/trace/fault_detail.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde {
namespace {

/// What `@once_differentiable` passes its gradients through. Its node is called `Error`, and always fails.
const Symbol kDelayedError("torch::autograd::DelayedError");

bool holds(const auto& tensors, const Tensor& tensor) {
    return std::find(tensors.begin(), tensors.end(), tensor) != tensors.end();
}

/// Gives the results of a custom forward their place in the graph.
class OutputWrapper {
public:
    OutputWrapper(Runtime& runtime, const FunctionCall& call, const Tensors& inputs, NodePtr node)
        : runtime_(runtime), call_(call), inputs_(inputs), node_(std::move(node)) {}

    Tensors wrap(const Tensors& results) {
        for (const Tensor& tensor : call_.dirty) {
            const Scoped at(runtime_.context.stack, call_.dirtyAt);
            runtime_.recordWrite(tensor, WriteKind::MarkDirty);
        }
        Tensors outputs;
        int differentiable = 0;
        for (const Tensor& result : results) {
            const bool hasGradient =
                result && node_ && isDifferentiable(result.dtype()) && !holds(call_.nonDifferentiable, result);
            differentiable += static_cast<int>(hasGradient);
            const Edge edge = node_ ? addOutput(node_, result) : Edge();
            outputs.push_back(hasGradient ? attach(result, edge, results.size()) : leaveOut(result));
            if (result && outputs.back().isView() && !(holds(inputs_, result) && holds(call_.dirty, result))) {
                outputs.back().variable()->viewOrigin = ViewOrigin::CustomFunction;
            }
        }
        for (const Tensor& output : outputs) {
            if (differentiable > 1 && output && output.isView()) {
                output.variable()->viewOrigin = ViewOrigin::MultiOutput;
            }
        }
        for (const Tensor& tensor : call_.dirty) {
            if (!holds(results, tensor)) {
                refuse(tensor, "a tensor that is marked dirty is not among the results of forward");
            }
        }
        return outputs;
    }

private:
    void refuse(const Tensor& tensor, std::string message) {
        runtime_.complain({.kind = FaultKind::MarkDirtyMisuse,
                           .message = std::move(message),
                           .tensor = tensor.id(),
                           .blame = call_.dirtyAt});
    }

    /// An input that comes back as it is keeps its own history, so the output is a view of it.
    Tensor viewOf(const Tensor& input) {
        const Scoped noGraph(runtime_.context.gradMode, false);
        return makeView(input, input.layout(), false);
    }

    Tensor leaveOut(const Tensor& result) {
        if (!result) {
            return {};
        }
        if (holds(inputs_, result)) {
            if (result.requiresGrad()) {
                return runtime_.makeAlias(result, Origin::Detach);
            }
            return holds(call_.dirty, result) ? result : viewOf(result);
        }
        if (result.requiresGrad() && !result.isView()) {
            detachInPlace(result);
        }
        return result;
    }

    /// Unlike an op, a Function asks first whether the tensor is a leaf, which a view made in no_grad mode is.
    static bool checkDirtyInput(const Tensor& input) {
        return (!input.isLeaf() || checkNotLeaf(input)) && checkInPlace(input);
    }

    Tensor attach(const Tensor& result, const Edge& edge, std::size_t resultCount) {
        if (!holds(call_.dirty, result)) {
            Tensor output = holds(inputs_, result) ? viewOf(result) : result;
            setHistory(output, edge);
            runtime_.trace().nodes[node_->id].tensor =
                edge.port == 0 ? output.id() : runtime_.trace().nodes[node_->id].tensor;
            return output;
        }
        if (result.isView() && !holds(inputs_, result)) {
            refuse(result, "the tensor that is marked dirty is a view made inside forward, not one of its inputs");
            setHistory(result, edge);
        } else if (result.isView() && resultCount > 1) {
            refuse(result, "a Function that marks a view as dirty may return only that one tensor");
        } else if (checkDirtyInput(result)) {
            result.variable()->grad = {};
            result.variable()->hooks.clear();
            rebaseHistory(result, edge);
        }
        return result;
    }

    Runtime& runtime_;
    const FunctionCall& call_;
    const Tensors& inputs_;
    NodePtr node_;
};

std::vector<TensorId> idsOf(const Tensors& tensors) {
    std::vector<TensorId> ids;
    ids.reserve(tensors.size());
    for (const Tensor& tensor : tensors) {
        ids.push_back(tensor.id());
    }
    return ids;
}

void saveTensors(FunctionNode& node, const FunctionCall& call) {
    const Scoped at(node.runtime.context.stack, call.savedAt);
    for (const Tensor& tensor : call.toSave) {
        const bool isOutput = tensor && !tensor.isLeaf() && gradFnOf(tensor).node == &node;
        // A dirty view's history now leads to this node too, through CopySlices.
        const bool isDirty = tensor && holds(call.dirty, tensor);
        node.slots.emplace_back(tensor, &node, Symbol(fmt::format("saved_tensors[{}]", node.slots.size())),
                                isOutput || isDirty);
    }
}

Tensors runFunction(Runtime& runtime, CustomFunction& function, const Tensors& arguments) {
    Trace& trace = runtime.trace();
    Context& context = runtime.context;
    const FunctionId id = trace.functions.nextId();
    runtime.beginStep(StepKind::Function, id.index, context.stack);
    trace.functions.add({.name = function.name,
                         .inputs = idsOf(arguments),
                         .outer = context.function,
                         .instruction = context.instruction,
                         .stack = context.stack,
                         .start = runtime.now()});
    const Scoped current(context.function, id);

    std::vector<bool> needsInputGrad;
    for (const Tensor& argument : arguments) {
        needsInputGrad.push_back(argument.requiresGrad());
    }
    boost::intrusive_ptr<FunctionNode> node;
    const CallbackId callback = runtime.newCallback();
    if (runtime.recordsGraph() && std::count(needsInputGrad.begin(), needsInputGrad.end(), true) > 0) {
        // Unlike an op's, its edges are collected before it takes its place in the order.
        decltype(Node::edges) edges;
        for (const Tensor& argument : arguments) {
            if (argument) {
                edges.push_back(gradientEdge(argument));
            }
        }
        node = new FunctionNode(runtime,
                                Symbol(function.name == kDelayedError ? "Error" : function.name.str() + "Backward"));
        node->edges = std::move(edges);
        for (const Tensor& argument : arguments) {
            node->isTensor.push_back(static_cast<bool>(argument));
        }
        node->backward = std::move(function.backward);
        node->callback = callback;
        runtime.recordEdges(*node);
        trace.nodes[node->id].function = id;
        trace.functions[id].node = node->id;
    }

    FunctionCall call;
    const Returned returned = runtime.callUser({}, {}, [&] {
        context.gradMode = false;
        context.runningForward = &call;
        ++context.depth;
        return function.forward(needsInputGrad);
    });
    const Tensors outputs = OutputWrapper(runtime, call, arguments, node).wrap(returned.tensors);
    if (node) {
        node->materializeGrads = call.materializeGrads;
        saveTensors(*node, call);
    }
    trace.functions[id].outputs = idsOf(outputs);
    trace.functions[id].end = runtime.tick();
    return outputs;
}

} // namespace

FunctionNode::FunctionNode(Runtime& owner, Symbol name) : Node(owner, name, NodeKind::Function) {}

Tensors FunctionNode::apply(Tensors& gradients) {
    const Trace& trace = runtime.trace();
    if (const FunctionId function = trace.nodes[id].function;
        function && trace.functions[function].name == kDelayedError) {
        runtime.fail({.kind = FaultKind::NotDifferentiable,
                      .detail = FaultDetail::OnceDifferentiable,
                      .message = "a Function marked with @once_differentiable cannot be differentiated twice"});
    }
    Tensors given = gradients;
    given.resize(ports.size());
    for (std::size_t i = 0; i < given.size(); ++i) {
        if (!given[i] && materializeGrads && ports[i] != nullptr) {
            given[i] = zerosLike(*ports[i]);
        }
    }
    const Returned returned = runtime.callUser(callback, given, [&] {
        runtime.context.runningBackward = this;
        return backward(given);
    });
    runtime.trace().runs[runtime.context.run].returnedAt = returned.at;

    const auto refuse = [&](FaultDetail detail, std::string message, const Tensor& gradient) {
        runtime.fail({.kind = FaultKind::InvalidGradient,
                      .detail = detail,
                      .message = std::move(message),
                      .other = gradient.id(),
                      .blame = returned.at});
    };
    const Tensors& all = returned.tensors;
    // Surplus results are forgiven if they are None.
    if (all.size() < isTensor.size() ||
        std::any_of(all.begin() + static_cast<std::ptrdiff_t>(isTensor.size()), all.end(),
                    [](const Tensor& extra) { return static_cast<bool>(extra); })) {
        refuse(FaultDetail::WrongCount,
               fmt::format("backward returned {} gradient{}, but forward took {} argument{}", all.size(),
                           all.size() == 1 ? "" : "s", isTensor.size(), isTensor.size() == 1 ? "" : "s"),
               {});
    }
    Tensors results;
    for (std::size_t i = 0; i < isTensor.size(); ++i) {
        if (isTensor[i]) {
            results.push_back(all[i]);
        } else if (all[i]) {
            refuse(FaultDetail::NotATensor,
                   fmt::format("backward returned a gradient for argument {}, which was not a tensor", i), all[i]);
        }
    }
    return results;
}

void FunctionNode::release(CallId by) {
    for (SavedSlot& slot : slots) {
        slot.release(runtime, by);
    }
}

void FunctionNode::clear() {
    Node::clear();
    slots.clear();
    backward = nullptr;
}

Tensors FunctionNode::unpack() {
    Tensors tensors;
    for (const SavedSlot& slot : slots) {
        tensors.push_back(slot.unpack(runtime));
        if (!slot.isEmpty()) {
            runtime.trace().unpacks.back().used = true;
        }
    }
    return tensors;
}

Tensors applyFunction(Runtime& runtime, CustomFunction function, const Tensors& arguments) {
    return runtime.instruction(Opcode::Function, function.name, Values(arguments.begin(), arguments.end()),
                               [&] { return runFunction(runtime, function, arguments); });
}

} // namespace retrograde
