#include "core/autograd/op_node.h"

#include "core/autograd/history.h"
#include "core/trace/fault_detail.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde {
namespace {

std::span<const Tensor> itemsOf(const Parameter& parameter, const Value& value) {
    if (value.isTensorList()) {
        return value.tensors();
    }
    return parameter.type == ParameterType::Tensor ? std::span(&value.tensor(), 1) : std::span<const Tensor>();
}

/// A view made in no_grad mode requires grad if its base does, but no gradient goes to it.
bool hasGradientEdge(const Tensor& tensor) {
    return tensor && (gradFnOf(tensor).node || tensor.variable()->requiresGrad);
}

bool isComplexTensor(const Tensor& tensor) {
    return tensor && isComplex(tensor.dtype());
}

Tensors conjugated(Tensors tensors) {
    for (Tensor& tensor : tensors) {
        if (isComplexTensor(tensor)) {
            tensor = call("_conj_physical", {tensor});
        }
    }
    return tensors;
}

} // namespace

Symbol itemSlotName(std::string_view list, std::size_t item) {
    return Symbol(fmt::format("{}[{}]", list, item));
}

OpNode::OpNode(Runtime& owner, const OpDef& definition) : Node(owner, definition.node, NodeKind::Op), op(definition) {
    runtime.trace().nodes[id].op = runtime.context.op;
}

void OpNode::collectEdges(const Values& arguments) {
    // The node that stands in for a missing derivative has no edge for an input that needs no gradient.
    static const Symbol kStandIn("NotImplemented");
    const bool keepsEmptyEdges = op.node != kStandIn || op.derivative;
    for (const std::size_t position : op.differentiable) {
        for (const Tensor& tensor : itemsOf(op.schema.parameters[position], arguments[position])) {
            if (keepsEmptyEdges || tensor.requiresGrad()) {
                edges.push_back(gradientEdge(tensor));
            }
        }
    }
    runtime.recordEdges(*this);
}

void OpNode::save(const Tensor& tensor, Symbol name, bool isOutput) {
    if (tensor) {
        slots.emplace_back(tensor, this, name, isOutput);
    }
}

void OpNode::saveInputs(const Values& arguments) {
    const auto needsGradient = [&](std::size_t position) {
        return std::ranges::any_of(itemsOf(op.schema.parameters[position], arguments[position]), hasGradientEdge);
    };
    for (const SlotDef& slot : op.slots) {
        if (slot.isOutput || !(slot.neededBy.empty() || std::ranges::any_of(slot.neededBy, needsGradient))) {
            continue;
        }
        const Value& argument = arguments[slot.source];
        if (argument.isTensorList()) {
            for (std::size_t i = 0; i < argument.tensors().size(); ++i) {
                save(argument.tensors()[i], itemSlotName(slot.name.str(), i), false);
            }
        } else if (op.inPlace && slot.source == 0) {
            const Scoped internal(runtime.context.phase, std::max(runtime.context.phase, Phase::Internal));
            save(call("clone", {argument}), slot.name, false);
        } else {
            save(argument.tensor(), slot.name, false);
        }
    }
}

void OpNode::saveOutputs(const Tensors& outputs) {
    for (const SlotDef& slot : op.slots) {
        if (slot.isOutput && slot.source < outputs.size()) {
            save(outputs[slot.source], slot.name, true);
        }
    }
}

Tensors OpNode::apply(Tensors& gradients) {
    // For a holomorphic f, the gradient is conj(f') times the one that arrives.
    if (op.isHolomorphic && std::ranges::any_of(gradients, isComplexTensor)) {
        Tensors conjugates = conjugated(gradients);
        return conjugated(differentiate(conjugates));
    }
    return differentiate(gradients);
}

Tensors OpNode::differentiate(Tensors& gradients) {
    NodeCall call(runtime, *this, gradients);
    if (!op.derivative) {
        runtime.fail({.kind = FaultKind::NotDifferentiable,
                      .detail = FaultDetail::NoDerivative,
                      .message = fmt::format("PyTorch has no derivative for {}", op.schema.name),
                      .blame = runtime.trace().nodes[id].stack});
    }
    if (std::any_of(gradients.begin(), gradients.end(),
                    [](const Tensor& tensor) { return static_cast<bool>(tensor); })) {
        op.derivative(call);
    }
    return call.takeResults();
}

void OpNode::release(CallId by) {
    for (SavedSlot& slot : slots) {
        slot.release(runtime, by);
    }
}

void OpNode::clear() {
    Node::clear();
    slots.clear();
}

} // namespace retrograde
