#include "core/autograd/op_node.h"

#include "core/autograd/history.h"
#include "core/autograd/nodes.h"

#include <fmt/core.h>

#include <algorithm>

namespace retrograde {
namespace {

std::span<const Tensor> itemsOf(const Parameter& parameter, const Value& value) {
    if (value.isTensorList()) {
        return value.tensors();
    }
    return parameter.type == ParameterType::Tensor ? std::span(&value.tensor(), 1) : std::span<const Tensor>();
}

std::size_t slotIndex(const OpDef& op, std::string_view name) {
    for (std::size_t i = 0; i < op.slots.size(); ++i) {
        if (op.slots[i].name == name) {
            return i;
        }
    }
    throw std::logic_error(fmt::format("{} does not save {}", op.schema.overload.str(), name));
}

} // namespace

OpNode::OpNode(Runtime& owner, const OpDef& definition, const Values& arguments)
    : Node(owner, definition.node, NodeKind::Op), op(definition) {
    runtime.trace().nodes[id].op = runtime.context.op;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
        const Value& argument = arguments[i];
        firstItem.push_back(static_cast<std::uint32_t>(items.size()));
        for (const Tensor& tensor : itemsOf(op.schema.parameters[i], argument)) {
            items.push_back({tensor ? &tensor.layout() : nullptr});
        }
        settings.push_back(argument.isTensor() || argument.isTensorList() ? Value() : argument);
    }
    firstItem.push_back(static_cast<std::uint32_t>(items.size()));
}

void OpNode::collectEdges(const Values& arguments) {
    // The node that stands in for a missing derivative has no edge for an input that needs no gradient.
    static const Symbol kStandIn("NotImplemented");
    const bool keepsEmptyEdges = op.node != kStandIn || op.derivative;
    for (const std::size_t position : op.differentiable) {
        std::size_t index = firstItem[position];
        for (const Tensor& tensor : itemsOf(op.schema.parameters[position], arguments[position])) {
            if (keepsEmptyEdges || tensor.requiresGrad()) {
                items[index].edge = static_cast<std::uint32_t>(edges.size());
                edges.push_back(gradientEdge(tensor));
            }
            ++index;
        }
    }
    runtime.recordEdges(*this);
}

void OpNode::saveInputs(const Values& arguments) {
    const auto needsGradient = [&](std::size_t position) {
        return std::any_of(items.begin() + firstItem[position], items.begin() + firstItem[position + 1],
                           [&](const Item& item) { return item.edge < edges.size() && edges[item.edge].node; });
    };
    slots.reserve(op.slots.size());
    for (const SlotDef& slot : op.slots) {
        if (slot.isOutput) {
            break;
        }
        const Value& argument = arguments[slot.source];
        const bool needed =
            slot.neededBy.empty() || std::any_of(slot.neededBy.begin(), slot.neededBy.end(), needsGradient);
        if (argument.isTensorList()) {
            for (std::size_t i = 0; i < argument.tensors().size(); ++i) {
                slots.emplace_back(needed ? argument.tensors()[i] : Tensor(), this,
                                   Symbol(fmt::format("{}[{}]", slot.name.str(), i)), false);
            }
        } else if (!needed) {
            slots.emplace_back();
        } else if (op.inPlace && slot.source == 0) {
            const Scoped internal(runtime.context.phase, std::max(runtime.context.phase, Phase::Internal));
            slots.emplace_back(call("clone", {argument}), this, slot.name, false);
        } else {
            slots.emplace_back(argument.tensor(), this, slot.name, false);
        }
        firstSlot.push_back(static_cast<std::uint32_t>(slots.size()));
    }
}

void OpNode::saveOutputs(const Tensors& outputs) {
    for (const SlotDef& slot : op.slots) {
        if (slot.isOutput) {
            slots.emplace_back(slot.source < outputs.size() ? outputs[slot.source] : Tensor(), this, slot.name, true);
            firstSlot.push_back(static_cast<std::uint32_t>(slots.size()));
        }
    }
}

Tensors OpNode::apply(Tensors& gradients) {
    NodeCall call(runtime, *this, gradients);
    if (!op.derivative) {
        runtime.fail({.kind = FaultKind::NotDifferentiable,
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
        slot.release(by);
    }
}

void OpNode::clear() {
    Node::clear();
    slots.clear();
}

const OpNode::Item& OpNode::item(std::string_view argument, std::size_t index) const {
    const std::size_t position = op.schema.indexOf(argument);
    if (index >= itemCount(position)) {
        throw std::logic_error(fmt::format("{} has no tensor {}[{}]", op.schema.overload.str(), argument, index));
    }
    return items[firstItem[position] + index];
}

// Like PyTorch, this checks every slot before the derivative starts, whether or not it will be read.
NodeCall::NodeCall(Runtime& runtime, const OpNode& node, const Tensors& gradients)
    : runtime_(runtime), node_(node), gradients_(gradients), results_(node.edges.size()) {
    for (const SavedSlot& slot : node.slots) {
        Tensor tensor = slot.unpack();
        unpacked_.emplace_back(std::move(tensor),
                               slot.isEmpty() ? UnpackId() : UnpackId(runtime.trace().unpacks.size() - 1));
    }
}

const Tensor& NodeCall::grad(std::size_t output) const {
    static const Tensor undefined;
    return output < gradients_.size() ? gradients_[output] : undefined;
}

Tensor NodeCall::gradOrZeros(std::size_t output) const {
    return grad(output) ? grad(output) : zerosLike(outputLayout(output));
}

std::size_t NodeCall::outputCount() const {
    return node_.ports.size();
}

const Layout& NodeCall::outputLayout(std::size_t output) const {
    return *node_.ports.at(output);
}

const Value& NodeCall::operator[](std::string_view name) const {
    return node_.settings[node_.op.schema.indexOf(name)];
}

bool NodeCall::has(std::string_view name) const {
    return count(name) > 0 ? node_.item(name, 0).layout != nullptr : !(*this)[name].isNone();
}

const Layout& NodeCall::layout(std::string_view name, std::size_t item) const {
    const Layout* layout = node_.item(name, item).layout;
    if (layout == nullptr) {
        throw std::logic_error(fmt::format("{} of {} was None", name, node_.op.schema.overload.str()));
    }
    return *layout;
}

std::size_t NodeCall::count(std::string_view name) const {
    return node_.itemCount(node_.op.schema.indexOf(name));
}

Tensor NodeCall::read(std::size_t slot) const {
    const auto& [tensor, unpack] = unpacked_[slot];
    if (unpack) {
        runtime_.trace().unpacks[unpack].used = true;
    }
    return tensor;
}

Tensor NodeCall::saved(std::string_view slot) const {
    return read(node_.firstSlot[slotIndex(node_.op, slot)]);
}

std::vector<Tensor> NodeCall::savedList(std::string_view slot) const {
    const std::size_t index = slotIndex(node_.op, slot);
    std::vector<Tensor> tensors;
    for (std::size_t i = node_.firstSlot[index]; i < node_.firstSlot[index + 1]; ++i) {
        tensors.push_back(read(i));
    }
    return tensors;
}

std::size_t NodeCall::edgeOf(std::string_view input, std::size_t item) const {
    const std::size_t edge = node_.item(input, item).edge;
    if (edge >= results_.size()) {
        throw std::logic_error(fmt::format("{} of {} has no edge", input, node_.op.schema.overload.str()));
    }
    return edge;
}

bool NodeCall::needs(std::string_view input, std::size_t item) const {
    return node_.wanted[edgeOf(input, item)];
}

void NodeCall::give(std::string_view input, std::size_t item, Tensor gradient) {
    results_[edgeOf(input, item)] = std::move(gradient);
}

} // namespace retrograde
