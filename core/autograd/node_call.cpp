// What a derivative sees of its op. The arguments come from the op's record in the trace.

#include "core/autograd/nodes.h"
#include "core/autograd/op_node.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde {
namespace {

/// Valid until the next op.
const Argument& argumentOf(const OpNode& node, std::size_t position) {
    const Trace& trace = node.runtime.trace();
    return trace.argumentsOf(trace.nodes[node.id].op)[position];
}

/// A tensor argument is one item even if it is None or a number.
std::size_t itemCount(const OpNode& node, std::size_t position) {
    if (const Argument& argument = argumentOf(node, position); argument.isTensorList()) {
        return argument.tensors().size();
    }
    return node.op.schema.parameters[position].type == ParameterType::Tensor ? 1 : 0;
}

std::size_t positionOfItem(const OpNode& node, std::string_view name, std::size_t item) {
    const std::size_t position = node.op.schema.indexOf(name);
    if (item >= itemCount(node, position)) {
        throw std::logic_error(fmt::format("{} has no tensor {}[{}]", node.op.schema.overload.str(), name, item));
    }
    return position;
}

const SlotDef& slotNamed(const OpDef& op, std::string_view name) {
    const auto found = std::ranges::find_if(op.slots, [&](const SlotDef& slot) { return slot.name == name; });
    if (found == op.slots.end()) {
        throw std::logic_error(fmt::format("{} does not save {}", op.schema.overload.str(), name));
    }
    return *found;
}

} // namespace

// Like PyTorch, this checks every slot before the derivative starts, whether or not it will be read.
NodeCall::NodeCall(Runtime& runtime, const OpNode& node, const Tensors& gradients)
    : runtime_(runtime), node_(node), gradients_(gradients), results_(node.edges.size()) {
    for (const SavedSlot& slot : node.slots) {
        Tensor tensor = slot.unpack(runtime);
        const Trace& trace = runtime.trace();
        unpacked_.push_back({std::move(tensor), trace.slots[slot.id()].name, UnpackId(trace.unpacks.size() - 1)});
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
    const Schema& schema = node_.op.schema;
    for (std::size_t i = settings_.size(); i < schema.parameters.size(); ++i) {
        const Argument& argument = argumentOf(node_, i);
        const bool holdsTensors = schema.parameters[i].type == ParameterType::Tensor || argument.isTensorList();
        settings_.push_back(holdsTensors ? Value() : argument.map<Tensor>([](TensorId) { return Tensor(); }));
    }
    return settings_[schema.indexOf(name)];
}

bool NodeCall::has(std::string_view name) const {
    const Argument& argument = argumentOf(node_, node_.op.schema.indexOf(name));
    return argument.isTensorList() ? !argument.tensors().empty() && argument.tensors()[0] : !argument.isNone();
}

const Layout& NodeCall::layout(std::string_view name, std::size_t item) const {
    const Argument& argument = argumentOf(node_, positionOfItem(node_, name, item));
    if (argument.isNumber() || isComplexNumber(argument)) {
        return *runtime_.intern(Layout::contiguous({}, wrappedNumberType(argument)));
    }
    const TensorId tensor = argument.isTensorList() ? argument.tensors()[item] : argument.tensor();
    if (!tensor) {
        throw OpError(fmt::format("{} of {} was None", name, node_.op.schema.name), "TypeError");
    }
    const Trace& trace = runtime_.trace();
    return runtime_.layoutAt(tensor, trace.ops[trace.nodes[node_.id].op].start);
}

std::size_t NodeCall::count(std::string_view name) const {
    return itemCount(node_, node_.op.schema.indexOf(name));
}

Tensor NodeCall::read(Symbol slot) const {
    const auto found = std::ranges::find(unpacked_, slot, &Unpacked::slot);
    if (found == unpacked_.end()) {
        return {};
    }
    runtime_.trace().unpacks[found->record].used = true;
    return found->tensor;
}

Tensor NodeCall::saved(std::string_view slot) const {
    return read(slotNamed(node_.op, slot).name);
}

std::vector<Tensor> NodeCall::savedList(std::string_view slot) const {
    std::vector<Tensor> tensors(itemCount(node_, slotNamed(node_.op, slot).source));
    for (std::size_t i = 0; i < tensors.size(); ++i) {
        tensors[i] = read(itemSlotName(slot, i));
    }
    return tensors;
}

std::size_t NodeCall::edgeOf(std::string_view input, std::size_t item) const {
    const std::size_t position = positionOfItem(node_, input, item);
    std::size_t first = 0;
    for (const std::size_t differentiable : node_.op.differentiable) {
        if (differentiable == position) {
            return first + item;
        }
        first += itemCount(node_, differentiable);
    }
    throw std::logic_error(fmt::format("{} of {} has no edge", input, node_.op.schema.overload.str()));
}

bool NodeCall::needs(std::string_view input, std::size_t item) const {
    return runtime_.context.wanted[edgeOf(input, item)];
}

void NodeCall::give(std::string_view input, std::size_t item, Tensor gradient) {
    results_[edgeOf(input, item)] = std::move(gradient);
}

} // namespace retrograde
