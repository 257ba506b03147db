#include "core/engine/replay/opaque_ops.h"

#include "core/autograd/dispatch.h"
#include "core/engine/replay/opaque_definition.h"

#include <algorithm>

namespace retrograde {
namespace {

SpreadArguments spread(const Instruction& instruction, const Values& operands) {
    SpreadArguments arguments;
    for (std::size_t i = 0; i < operands.size(); ++i) {
        const Operand& operand = instruction.operands[i];
        if (!operand.isTensorList()) {
            arguments.add(operands[i], operand.isTensor() ? operand.tensor() : Register());
            continue;
        }
        for (std::size_t item = 0; item < operand.tensors().size(); ++item) {
            arguments.add(operands[i].tensors()[item], operand.tensors()[item]);
        }
    }
    return arguments;
}

const ObservedNode* nodeOf(const Observation& observation, NodeKey key) {
    const auto found = std::find_if(observation.nodes.begin(), observation.nodes.end(),
                                    [&](const ObservedNode& node) { return node.key == key; });
    return found == observation.nodes.end() ? nullptr : &*found;
}

bool needsGradient(const Value& argument) {
    return argument.isTensor() && argument.tensor().requiresGrad();
}

/// See Note [Views of another type].
void tieToSource(Runtime& runtime, const Tensor& view, const Tensor& source, const ObservedTensor& seen) {
    Variable& variable = *view.variable();
    const Variable& from = *source.variable();
    TensorRecord& record = runtime.trace().tensors[view.id()];
    record.origin = Origin::View;
    record.source = source.id();
    record.counter = variable.counter = from.counter;
    record.firstVersion = variable.gradFnVersion = runtime.version(from.counter);
    runtime.trace().storages[record.storage].bytes = 0;
    // `view(dtype)` shares the counter and nothing else, as `detach` does.
    const bool isBetweenRealAndComplex = isComplex(view.dtype()) != isComplex(source.dtype());
    if (isBetweenRealAndComplex && seen.requiresGrad == source.requiresGrad() && !source.isInference()) {
        variable.base = from.base ? from.base : source;
        variable.viewOrigin = runtime.context.gradMode ? from.viewOrigin : ViewOrigin::NoGrad;
        record.base = variable.base.id();
    }
}

bool fitInStorageOf(const Tensor& source, const std::vector<ObservedTensor>& views) {
    const std::int64_t room = source.variable()->storage->elementsOf(source.dtype());
    return !views.empty() && std::ranges::all_of(views, [&](const ObservedTensor& view) {
        return view.exists && view.array.dtype == source.dtype() && view.array.extent() <= room;
    });
}

/// The version that a tensor argument had before the op.
std::int64_t versionBefore(const Observation& observation, const SpreadArguments& arguments, std::size_t position) {
    const auto rank = static_cast<std::size_t>(
        std::count_if(arguments.values.begin(), arguments.values.begin() + static_cast<std::ptrdiff_t>(position),
                      [](const Value& value) { return value.isTensor(); }));
    return rank < observation.versions.size() ? observation.versions[rank] : -1;
}

/// `out=` and `resize_` give the tensor another shape as they write.
void resize(Runtime& runtime, const Tensor& tensor, const Layout& layout) {
    Variable& variable = *tensor.variable();
    variable.accumulator = nullptr; // It expects the old shape.
    if (layout.dtype == tensor.dtype() && layout.extent() <= variable.storage->elementsOf(layout.dtype)) {
        runtime.move(tensor, variable.storage, runtime.intern(layout));
    } else {
        const Tensor room = runtime.makeTensor(Array::shapeOnly(layout), Origin::Op);
        runtime.move(tensor, room.variable()->storage, room.variable()->layout);
    }
}

} // namespace

Tensors OpaqueOps::run(Runtime& runtime, const Instruction& instruction, const Values& operands) {
    const Observation& observation = *observations_.emplace_back(instruction.observation);
    SpreadArguments arguments = spread(instruction, operands);
    if (instruction.name == kUnrecordedHistory && std::ranges::none_of(arguments.values, needsGradient)) {
        arguments.add(declareInput(runtime, Array::shapeOnly(Layout()), true, {}));
    }
    // An op may fill a tensor that its node saves, so the writes that make nodes come last.
    for (const bool withNode : {false, true}) {
        for (const ObservedValues& target : observation.written) {
            if (static_cast<bool>(target.seen.node) == withNode) {
                write(runtime, instruction, arguments, target);
            }
        }
    }

    // Results that are arguments pass through, and the rest come from one op for each node.
    Tensors outputs(instruction.outputs.size());
    std::vector<NodeKey> keys;
    for (std::size_t i = 0; i < std::min(outputs.size(), observation.outputs.size()); ++i) {
        const std::size_t position = arguments.positionOf(instruction.outputs[i]);
        if (instruction.outputs[i] && position < arguments.values.size()) {
            outputs[i] = arguments.values[position].tensor();
        } else if (const NodeKey key = observation.outputs[i].node; key && std::ranges::count(keys, key) == 0) {
            keys.push_back(key);
        }
    }
    const bool hasFreshResult = std::ranges::count(outputs, Tensor()) > 0;
    if (keys.empty() && (hasFreshResult || observation.written.empty())) {
        keys.emplace_back();
    }
    for (const NodeKey key : keys) {
        makeResults(runtime, instruction, arguments, key, outputs);
    }
    return outputs;
}

void OpaqueOps::write(Runtime& runtime, const Instruction& instruction, const SpreadArguments& arguments,
                      const ObservedValues& target) {
    const Observation& observation = *instruction.observation;
    const std::size_t position = arguments.positionOf(target.tensor);
    if (position == arguments.values.size() || !arguments.values[position].isTensor()) {
        return;
    }
    const Tensor& tensor = arguments.values[position].tensor();
    const Layout& before = tensor.layout();
    if (tensor.sizes() != target.seen.array.sizes || tensor.dtype() != target.seen.array.dtype) {
        resize(runtime, tensor, target.seen.array);
    }
    // Several writes each list their own tensor alone, or the trace would grow with the square of their number.
    SpreadArguments own;
    own.add(tensor, target.tensor);
    const ObservedNode* node = target.seen.node ? nodeOf(observation, target.seen.node) : nullptr;
    const bool isAlone = observation.written.size() == 1 || node != nullptr;
    OpaqueDefinition definition(definitions_.emplace_back(), instruction, isAlone ? arguments : own);
    definition.write(target, target.seen.version != versionBefore(observation, arguments, position), before);
    if (node != nullptr) {
        definition.differentiate(*node, {target.tensor}, 0, 1);
    }
    definition.run(runtime);
}

void OpaqueOps::makeResults(Runtime& runtime, const Instruction& instruction, const SpreadArguments& arguments,
                            NodeKey key, Tensors& outputs) {
    const Observation& observation = *instruction.observation;
    std::vector<const ObservedTensor*> results;
    std::size_t first = SIZE_MAX;
    std::size_t end = 0;
    for (std::size_t i = 0; i < std::min(outputs.size(), observation.outputs.size()); ++i) {
        const ObservedTensor& seen = observation.outputs[i];
        const bool isOwn = seen.exists && !outputs[i] && (!seen.node || seen.node == key);
        results.push_back(isOwn ? &seen : nullptr);
        if (isOwn && seen.requiresGrad) {
            first = std::min(first, i);
            end = i + 1;
        }
    }
    OpaqueDefinition definition(definitions_.emplace_back(), instruction, arguments);
    const bool isView = observation.isView && !arguments.values.empty() && arguments.values[0].isTensor();
    const Tensor source = isView ? arguments.values[0].tensor() : Tensor();
    const bool sharesStorage = source && fitInStorageOf(source, observation.outputs);
    if (sharesStorage) {
        definition.giveViews(observation.outputs);
    } else {
        definition.giveResults(results);
    }
    if (const ObservedNode* node = nodeOf(observation, key)) {
        definition.differentiate(*node, instruction.outputs, first, end);
    }
    const Tensors made = definition.run(runtime);
    for (std::size_t i = 0; i < std::min(outputs.size(), made.size()); ++i) {
        if (outputs[i] || !made[i]) {
            continue;
        }
        outputs[i] = made[i];
        if (source && !sharesStorage) {
            tieToSource(runtime, made[i], source, observation.outputs[i]);
        }
    }
}

Tensor OpaqueOps::standIn(Runtime& runtime, const ObservedTensor& seen, const Values& sources) {
    Value::List tensors;
    for (const Value& source : sources) {
        source.forEachTensor([&](const Tensor& tensor) { tensors.push_back(tensor); });
    }
    auto observation = std::make_shared<Observation>();
    observation->outputs = {seen};
    observation->outputs[0].array = seen.values();
    observation->outputs[0].node = {};
    observation->nodes.push_back({.name = Symbol("UnknownBackward")});
    const Instruction instruction{.name = Symbol(kUnrecordedHistory),
                                  .operands = {Operand::List(tensors.size())},
                                  .outputs = {Register()},
                                  .observation = std::move(observation)};
    const Scoped recording(runtime.context.gradMode, true);
    const Scoped ordinary(runtime.context.inferenceMode, false);
    return run(runtime, instruction, {std::move(tensors)})[0];
}

} // namespace retrograde
