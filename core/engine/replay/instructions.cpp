// What each instruction but Op does in a replay.

#include "core/autograd/checkpoint.h"
#include "core/autograd/history.h"
#include "core/engine/replay/replayer.h"
#include "core/engine/replay/seen_order.h"
#include "core/program/operands.h"

namespace retrograde {

Tensors Replayer::perform(const Instruction& instruction, Values arguments) {
    const auto tensor = [&] { return readOperands<operands::OneTensor>(arguments).tensor; };
    const auto tensors = [&] { return readOperands<operands::TensorList>(arguments).tensors; };
    const auto isOn = [&] { return readOperands<operands::Switch>(arguments).on; };
    switch (instruction.opcode) {
    case Opcode::Op:
        return runOp(instruction, std::move(arguments));
    case Opcode::Input:
        return {runInput(instruction, arguments)};
    case Opcode::GetData:
        return {engine_.data(tensor())};
    case Opcode::GetGrad:
        return {engine_.gradOf(tensor())};
    case Opcode::Function:
        return runFunction(instruction, arguments);
    case Opcode::SavedTensors:
        return engine_.savedTensors();
    case Opcode::Checkpoint:
        return runCheckpointed(instruction, arguments);
    case Opcode::Backward:
    case Opcode::Grad:
        return runBackwardCall(instruction, arguments);
    case Opcode::Drop:
        registers_[subjectOf(instruction.operands)] = {};
        break;
    case Opcode::Name: {
        const auto given = readOperands<operands::Name>(arguments);
        engine_.name(given.tensor, instruction.name, given.isParameter);
        break;
    }
    case Opcode::UseValue: {
        const auto [source, result] = readOperands<operands::UseValue>(instruction.operands);
        if (const Tensor into = source && lastBound_[source] ? read(result) : Tensor()) {
            engine_.useValue(lastBound_[source], into);
        }
        break;
    }
    case Opcode::SetGradMode:
        engine_.setGradMode(isOn());
        break;
    case Opcode::SetInference:
        engine_.setInferenceMode(isOn());
        break;
    case Opcode::SetSavedHooks:
        engine_.setSavedHooks(isOn());
        break;
    case Opcode::SetMaterializeGrads:
        engine_.setMaterializeGrads(isOn());
        break;
    case Opcode::SetRequiresGrad: {
        const auto given = readOperands<operands::SetRequiresGrad>(arguments);
        if (instruction.name == kAtBirth) {
            given.tensor.variable()->requiresGrad = given.requiresGrad;
            trace_.tensors[given.tensor.id()].requiresGrad = given.requiresGrad;
        } else {
            engine_.setRequiresGrad(given.tensor, given.requiresGrad);
        }
        break;
    }
    case Opcode::DetachInPlace:
        engine_.detachInPlace(tensor());
        break;
    case Opcode::SetData: {
        const auto given = readOperands<operands::Assignment>(arguments);
        engine_.setData(given.tensor, given.value);
        break;
    }
    case Opcode::SetGrad: {
        const auto given = readOperands<operands::Assignment>(arguments);
        if (instruction.name == kAtBirth) { // It may no longer fit a tensor that has been resized.
            runtime_.action(Opcode::SetGrad, {}, arguments, [] { return Tensors(); });
            given.tensor.variable()->grad = given.value;
        } else {
            engine_.setGrad(given.tensor, given.value);
        }
        break;
    }
    case Opcode::ReadGradFn:
        engine_.gradFn(tensor());
        break;
    case Opcode::ReadValue: // The program has the value already, so shapes alone will do.
        runtime_.action(Opcode::ReadValue, instruction.name, arguments, [] { return Tensors(); });
        break;
    case Opcode::ExternalWrite: {
        const Tensor target = tensor();
        const Array& stored = instruction.observation->outputs.at(0).array;
        engine_.externalWrite(target, stored.asComplex(target.sizes(), target.dtype()));
        break;
    }
    case Opcode::Rewind: {
        const auto given = readOperands<operands::Rewind>(arguments);
        runtime_.rewind(given.tensor, static_cast<std::uint32_t>(given.writes));
        break;
    }
    case Opcode::RetainGrad:
        engine_.retainGrad(tensor());
        break;
    case Opcode::AddHook: {
        const auto given = readOperands<operands::AddHook>(arguments);
        const auto changesNothing = [](const Tensors&) { return Returned(); };
        hooks_[instruction.callback] =
            engine_.addHook(given.tensor, given.kind, callback(instruction.callback, changesNothing));
        break;
    }
    case Opcode::RemoveHook:
        if (const HookHandle handle = hooks_[instruction.callback]) {
            engine_.removeHook(handle);
        }
        break;
    case Opcode::SaveForBackward:
        engine_.saveForBackward(tensors());
        break;
    case Opcode::MarkDirty:
        engine_.markDirty(tensors());
        break;
    case Opcode::MarkNonDifferentiable:
        engine_.markNonDifferentiable(tensors());
        break;
    case Opcode::OptimizerStep:
        engine_.optimizerStep(instruction.name, tensors());
        break;
    case Opcode::BeginIteration:
        runtime_.action(Opcode::BeginIteration, instruction.name, arguments, [] { return Tensors(); });
        break;
    case Opcode::Raise:
        engine_.raise(instruction.name, readOperands<operands::Raise>(arguments).message);
    }
    return {};
}

Tensor Replayer::inputFrom(const ObservedTensor& observed, bool requiresGrad, const std::vector<Tensor>& copiedFrom) {
    const Scoped mode(runtime_.context.inferenceMode, observed.isInference);
    Tensor tensor = engine_.input(observed.values(), requiresGrad, copiedFrom);
    runtime_.setFirstVersion(tensor, static_cast<std::uint32_t>(observed.version));
    return tensor;
}

Tensor Replayer::runInput(const Instruction& instruction, const Values& arguments) {
    const bool isRecorded = instruction.observation->recorded;
    ObservedTensor observed = instruction.observation->outputs.at(0);
    if (!isRecorded) {
        observed.isInference = engine_.inferenceMode();
    }
    const auto given = readOperands<operands::Input>(arguments);
    Tensor tensor = inputFrom(observed, given.requiresGrad, given.copiedFrom);
    if (isRecorded && tensor.hasValues()) {
        // Later declarations may lie further along in the same storage.
        tensor.variable()->storage->heldBytes = tensor.array().buffer->bytes();
    }
    return tensor;
}

Tensors Replayer::runFunction(const Instruction& instruction, const Values& arguments) {
    Tensors inputs;
    std::vector<const Layout*> layouts;
    for (const Value& argument : arguments) {
        inputs.push_back(argument.isTensor() ? argument.tensor() : Tensor());
        layouts.push_back(inputs.back().requiresGrad() ? &inputs.back().layout() : nullptr);
    }
    if (instruction.observation && instruction.observation->isRegion) {
        return runRegion(instruction, inputs);
    }
    const auto givesShapes = [layouts = std::move(layouts)](const Tensors&) {
        Returned returned;
        for (const Layout* layout : layouts) {
            returned.tensors.push_back(layout != nullptr ? constant(Array::shapeOnly(layout->denseLike())) : Tensor());
        }
        return returned;
    };
    const auto forward = [&](const std::vector<bool>&) { return runBlock(instruction.body, {}); };
    return engine_.applyFunction({instruction.name, forward, callback(instruction.callback, givesShapes)}, inputs);
}

Tensors Replayer::runCheckpointed(const Instruction& instruction, const Values& arguments) {
    const std::vector<Tensor> inputs = readOperands<operands::TensorList>(arguments).tensors;
    const auto region = [&](const Tensors&) { return runBlock(instruction.body, {}); };
    return runCheckpoint(runtime_, region, callback(instruction.callback), {inputs.begin(), inputs.end()}, true);
}

bool Replayer::isOnMeta(const Tensor& tensor) const {
    const OpId op = tensor && !tensor.hasValues() ? trace_.tensors[tensor.id()].op : OpId();
    if (!op || !trace_.ops[op].instruction) {
        return false;
    }
    const auto seen = program_.instructions[trace_.ops[op].instruction].observation;
    return seen && !seen->outputs.empty() && seen->outputs[0].device == "meta";
}

/// A gradient edge stays with its node when the tensor is given another, so an alias with that node stands for it.
void Replayer::takeEdges(std::vector<Tensor>& tensors, const std::vector<ObservedEdge>& edges) {
    for (std::size_t i = 0; i < std::min(tensors.size(), edges.size()); ++i) {
        const NodePtr node = runtime_.node(links_.nodeOf(edges[i].key));
        if (node && edges[i].port < node->ports.size() && tensors[i].variable()->gradFn.node != node) {
            tensors[i] = runtime_.makeAlias(tensors[i], Origin::Unpacked);
            setHistory(tensors[i], {node, edges[i].port});
        }
    }
}

Tensors Replayer::runBackwardCall(const Instruction& instruction, const Values& arguments) {
    auto given = readOperands<operands::Backward>(arguments);
    NodePriority priority;
    if (const ObservedBackward* seen = instruction.observation ? instruction.observation->backward.get() : nullptr) {
        takeEdges(given.roots, seen->rootEdges);
        takeEdges(given.inputs, seen->inputEdges);
        if (isFollowing() && links_.hasDeviceThreads()) {
            priority = inSeenOrder(*seen, links_, trace_);
        }
    }
    // Derivatives would otherwise fill tensors of zeros as large as the model.
    const Scoped shapes(runtime_.withoutValues, !given.roots.empty() && isOnMeta(given.roots[0]));
    const BackwardRequest request{.roots = std::move(given.roots),
                                  .seeds = std::move(given.seeds),
                                  .inputs = std::move(given.inputs),
                                  .retainGraph = given.retainGraph,
                                  .createGraph = given.createGraph,
                                  .allowUnused = given.allowUnused,
                                  .priority = std::move(priority)};
    if (instruction.opcode == Opcode::Grad) {
        return engine_.grad(request);
    }
    engine_.backward(request);
    return {};
}

} // namespace retrograde
