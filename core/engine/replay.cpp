#include "core/engine/replay.h"

#include "core/autograd/checkpoint.h"
#include "core/autograd/runtime.h"
#include "core/engine/engine.h"
#include "core/program/observation.h"

#include <fmt/core.h>

namespace retrograde {
namespace {

/// The replay has reached something that the program does not say.
struct Unknown {
    std::string what;
};

class Replayer {
public:
    Replayer(const std::shared_ptr<const Program>& program, const EngineOptions& options)
        : program_(*program), engine_(options, program), registers_(program->registerCount),
          lastBound_(program->registerCount), callCounts_(program->callbacks.size()),
          hooks_(program->callbacks.size()) {}

    std::shared_ptr<Trace> run() {
        FailureId fatal;
        try {
            runBlock(Program::kMain, {});
        } catch (const ModelError& error) {
            fatal = error.failure;
        } catch (const Unknown& unknown) {
            engine_.trace().incomplete = true;
            engine_.trace().remarks.push_back(fmt::format("The replay stops where it needs {}.", unknown.what));
        }
        for (const Tensor& tensor : registers_) {
            if (const Symbol name = tensor ? engine_.trace().tensors[tensor.id()].name : Symbol(); !name.empty()) {
                engine_.publish(name.str(), tensor);
            }
        }
        return engine_.finish(fatal);
    }

private:
    Tensor read(Register reg) const {
        if (reg && !registers_[reg.index]) {
            throw Unknown{"a tensor that this run has not made"};
        }
        return reg ? registers_[reg.index] : Tensor();
    }

    void bind(const Registers& targets, const Tensors& tensors) {
        for (std::size_t i = 0; i < std::min(targets.size(), tensors.size()); ++i) {
            if (!targets[i]) {
                continue;
            }
            registers_[targets[i].index] = tensors[i];
            if (tensors[i]) {
                lastBound_[targets[i].index] = tensors[i].id();
                Register& recorded = engine_.trace().tensors[tensors[i].id()].reg;
                recorded = recorded ? recorded : targets[i];
            }
        }
    }

    Returned runBlock(BlockId id, const Tensors& arguments) {
        const Block& block = program_.blocks[id];
        bind(block.parameters, arguments);
        for (const InstructionId next : block.instructions) {
            const Instruction& instruction = program_.instructions[next];
            const Scoped current(engine_.runtime().context.instruction, next);
            try {
                bind(instruction.outputs, execute(instruction));
            } catch (const ModelError&) {
                if (!instruction.caught) {
                    throw;
                }
            }
        }
        if (id != Program::kMain && !block.returned) {
            throw Unknown{"the rest of a function that did not return when it was recorded"};
        }
        Returned returned{.at = block.returnedAt};
        for (const Register result : block.results) {
            returned.tensors.push_back(read(result));
        }
        return returned;
    }

    /// The n-th call runs the n-th block; calls beyond those that were seen repeat the last.
    std::function<Returned(const Tensors&)> callback(CallbackId id) {
        return [this, id](const Tensors& arguments) {
            if (!id || program_.callbacks[id].calls.empty()) {
                throw Unknown{"a custom backward, hook or recomputation that never ran"};
            }
            const std::vector<BlockId>& calls = program_.callbacks[id].calls;
            return runBlock(calls[std::min(callCounts_[id.index]++, calls.size() - 1)], arguments);
        };
    }

    Tensors runOp(const Instruction& instruction, Values operands) {
        const OpDef* op = engine_.registry().find(instruction.name.str());
        if (op == nullptr) {
            throw Unsupported("the engine lacks the op " + instruction.name.str());
        }
        if (!op->has(kRandom) || !instruction.observation) {
            return engine_.call(*op, std::move(operands));
        }
        const std::vector<ObservedTensor>& observed = instruction.observation->outputs;
        const Scoped drawn(engine_.runtime().replacement, [&](std::size_t output, Array& result) {
            if (output < observed.size() && observed[output].array.sizes == result.sizes) {
                if (!observed[output].array.hasValues()) {
                    result.buffer = nullptr;
                } else {
                    result = Array::empty(result);
                    copyInto(result, observed[output].array);
                }
            }
        });
        return engine_.call(*op, std::move(operands));
    }

    Tensors runInput(const Instruction& instruction, const Values& operands) {
        const ObservedTensor& observed = instruction.observation->outputs.at(0);
        const Tensor tensor = engine_.input(observed.array, operands[0].boolean(), operands[1].tensors());
        engine_.runtime().setFirstVersion(tensor, static_cast<std::uint32_t>(observed.version));
        return {tensor};
    }

    Tensors runFunction(const Instruction& instruction, const Values& operands) {
        Tensors arguments;
        for (const Value& operand : operands) {
            arguments.push_back(operand.isTensor() ? operand.tensor() : Tensor());
        }
        const auto forward = [&](const std::vector<bool>&) { return runBlock(instruction.body, {}); };
        return engine_.applyFunction({instruction.name, forward, callback(instruction.callback)}, arguments);
    }

    Tensors runBackwardCall(const Instruction& instruction, const Values& operands) {
        BackwardRequest request{operands[0].tensors(), operands[1].tensors(), operands[2].tensors(),
                                operands[3].boolean(), operands[4].boolean()};
        if (instruction.opcode == Opcode::Backward) {
            engine_.backward(request);
            return {};
        }
        request.allowUnused = operands[5].boolean();
        return engine_.grad(request);
    }

    Tensors execute(const Instruction& instruction) {
        if (instruction.opcode == Opcode::Drop) {
            registers_[instruction.operands[0].tensor().index] = {};
            return {};
        }
        engine_.setStack(instruction.stack);
        if (instruction.opcode == Opcode::UseValue) {
            const Register source = instruction.operands[0].tensor();
            if (source && lastBound_[source.index]) {
                engine_.useValue(lastBound_[source.index], read(instruction.operands[1].tensor()));
            }
            return {};
        }
        Values operands;
        for (const Operand& operand : instruction.operands) {
            operands.push_back(operand.map<Tensor>([&](Register reg) { return read(reg); }));
        }
        switch (instruction.opcode) {
        case Opcode::Op:
            return runOp(instruction, std::move(operands));
        case Opcode::Input:
            return runInput(instruction, operands);
        case Opcode::GetData:
            return {engine_.data(operands[0].tensor())};
        case Opcode::GetGrad:
            return {engine_.gradOf(operands[0].tensor())};
        case Opcode::Function:
            return runFunction(instruction, operands);
        case Opcode::SavedTensors:
            return engine_.savedTensors();
        case Opcode::Checkpoint:
            return runCheckpoint(
                engine_.runtime(), [&](const Tensors&) { return runBlock(instruction.body, {}); },
                callback(instruction.callback), {operands[0].tensors().begin(), operands[0].tensors().end()}, true);
        case Opcode::Backward:
        case Opcode::Grad:
            return runBackwardCall(instruction, operands);
        default:
            executeEffect(instruction, operands);
            return {};
        }
    }

    void executeEffect(const Instruction& instruction, const Values& operands) {
        switch (instruction.opcode) {
        case Opcode::Name:
            return engine_.name(operands[0].tensor(), instruction.name, operands[1].boolean());
        case Opcode::SetGradMode:
            return engine_.setGradMode(operands[0].boolean());
        case Opcode::SetInference:
            return engine_.setInferenceMode(operands[0].boolean());
        case Opcode::SetSavedHooks:
            return engine_.setSavedHooks(operands[0].boolean());
        case Opcode::SetRequiresGrad:
            return engine_.setRequiresGrad(operands[0].tensor(), operands[1].boolean());
        case Opcode::DetachInPlace:
            return engine_.detachInPlace(operands[0].tensor());
        case Opcode::SetData:
            return engine_.setData(operands[0].tensor(), operands[1].tensor());
        case Opcode::SetGrad:
            return engine_.setGrad(operands[0].tensor(), operands[1].tensor());
        case Opcode::ReadGradFn:
            engine_.gradFn(operands[0].tensor());
            return;
        case Opcode::ReadValue: // The program has the value already, so shapes alone will do.
            engine_.runtime().action(Opcode::ReadValue, instruction.name, operands, [] { return Tensors(); });
            return;
        case Opcode::ExternalWrite:
            return engine_.externalWrite(operands[0].tensor(), instruction.observation->outputs.at(0).array);
        case Opcode::RetainGrad:
            return engine_.retainGrad(operands[0].tensor());
        case Opcode::AddHook:
            hooks_[instruction.callback.index] = engine_.addHook(
                operands[0].tensor(), static_cast<HookKind>(operands[1].integer()), callback(instruction.callback));
            return;
        case Opcode::RemoveHook:
            if (const HookHandle handle = hooks_[instruction.callback.index]) {
                engine_.removeHook(handle);
            }
            return;
        case Opcode::SaveForBackward:
            return engine_.saveForBackward(operands[0].tensors());
        case Opcode::MarkDirty:
            return engine_.markDirty(operands[0].tensors());
        case Opcode::MarkNonDifferentiable:
            return engine_.markNonDifferentiable(operands[0].tensors());
        case Opcode::SetMaterializeGrads:
            return engine_.setMaterializeGrads(operands[0].boolean());
        case Opcode::OptimizerStep:
            return engine_.optimizerStep(instruction.name, operands[0].tensors());
        default:
            engine_.raise(instruction.name, operands[0].string());
        }
    }

    const Program& program_;
    Engine engine_;
    std::vector<Tensor> registers_;
    /// What each register held last, for UseValue, whose source may be dead.
    std::vector<TensorId> lastBound_;
    std::vector<std::size_t> callCounts_;
    std::vector<HookHandle> hooks_;
};

} // namespace

std::shared_ptr<Trace> replay(std::shared_ptr<const Program> program, const EngineOptions& options) {
    const std::shared_ptr<const Program> held = std::move(program);
    return Replayer(held, options).run();
}

} // namespace retrograde
