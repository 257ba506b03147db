#include "core/engine/replay.h"

#include "core/autograd/checkpoint.h"
#include "core/autograd/runtime.h"
#include "core/engine/engine.h"
#include "core/engine/replay_check.h"
#include "core/engine/replay_corrections.h"
#include "core/engine/replay_opaque.h"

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

    /// `distrusted` lists ops to run as opaque although the engine has them.
    void enableCheck(const CheckOptions& options, const std::set<std::string>& distrusted) {
        check_.emplace(engine_.runtime(), registers_);
        checkOptions_ = &options;
        distrusted_ = &distrusted;
    }

    std::shared_ptr<Trace> run() {
        FailureId fatal;
        try {
            runBlock(Program::kMain, {});
        } catch (const ModelError& error) {
            fatal = error.failure;
        } catch (const Unknown& unknown) {
            engine_.trace().incomplete = true;
            engine_.trace().remarks.push_back(fmt::format("The replay stops where it needs {}.", unknown.what));
            if (check_ && !engine_.options().keepGoing) {
                check_->differ(engine_.stack(), "the engine needs " + unknown.what);
            }
        }
        publishVariables();
        if (check_) {
            engine_.trace().replay = check_->result();
        }
        return engine_.finish(fatal);
    }

    /// The ops to distrust in a second attempt, after a run whose error was not PyTorch's.
    std::set<std::string> suspects() const { return check_ ? check_->suspects() : std::set<std::string>(); }

    /// The op whose derivative was running last.
    std::string lastDifferentiated() {
        const Trace& trace = engine_.trace();
        const NodeRecord* node = trace.runs.empty() ? nullptr : &trace.nodes[trace.runs.back().node];
        const OpId op = node == nullptr ? OpId() : node->wrapped ? trace.nodes[node->wrapped].op : node->op;
        return op ? trace.ops[op].name.str() : std::string();
    }

private:
    void publishVariables() {
        if (checkOptions_ != nullptr) {
            for (const auto& [name, held] : checkOptions_->variables) {
                if (registers_[held.index]) {
                    engine_.publish(name, registers_[held.index]);
                }
            }
            return;
        }
        for (const Tensor& tensor : registers_) {
            if (const Symbol name = tensor ? engine_.trace().tensors[tensor.id()].name : Symbol(); !name.empty()) {
                engine_.publish(name.str(), tensor);
            }
        }
    }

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
        for (std::size_t i = 0; check_ && i < std::min(block.parameters.size(), arguments.size()); ++i) {
            check_->ignoreVersionOf(arguments[i]);
        }
        Instruction instruction;
        for (const InstructionId next : block.instructions) {
            program_.instructions.read(next, instruction);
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

    const OpDef* definitionOf(const Instruction& instruction) const {
        const std::string& name = instruction.name.str();
        if ((instruction.observation && (instruction.observation->isRegion || instruction.observation->isExotic)) ||
            (distrusted_ != nullptr && instruction.observation && distrusted_->contains(name))) {
            return nullptr;
        }
        const Registry* overrides = checkOptions_ != nullptr ? checkOptions_->overrides : nullptr;
        const OpDef* overridden = overrides != nullptr ? overrides->find(name) : nullptr;
        return overridden != nullptr ? overridden : engine_.registry().find(name);
    }

    Tensors runDefined(const OpDef& op, const Instruction& instruction, Values operands) {
        if (!instruction.observation || op.composite) {
            return engine_.call(op, std::move(operands));
        }
        const std::vector<ObservedTensor>& observed = instruction.observation->outputs;
        const bool isRecorded = instruction.observation->recorded;
        Runtime& runtime = engine_.runtime();
        // A model is often built on the meta device and then given its weights. Nor is there any use in drawing
        // numbers that are to be replaced by a shape.
        const bool isShapeAlone = !observed.empty() && (observed[0].device == "meta" ||
                                                        (op.has(kRandom) && !observed[0].values().hasValues()));
        const Scoped shapes(runtime.withoutValues, isRecorded && isShapeAlone);
        const Scoped drawn(runtime.replacement, [&, own = runtime.trace().ops.nextId()](std::size_t i, Array& result) {
            if (i < observed.size() && runtime.context.op == own) {
                conform(result, observed[i], op.has(kRandom), isRecorded && !op.inPlace);
            }
        });
        return engine_.call(op, std::move(operands));
    }

    Tensors runOp(const Instruction& instruction, Values operands) {
        const OpDef* op = definitionOf(instruction);
        if (!instruction.observation || !instruction.observation->recorded) {
            if (op == nullptr && instruction.observation) {
                throw Unknown{"the result of an op that PyTorch did not finish"};
            }
            if (op == nullptr) {
                throw Unsupported("the engine lacks the op " + instruction.name.str());
            }
            return runDefined(*op, instruction, std::move(operands));
        }
        if (std::optional<Tensors> outputs = op != nullptr ? attempt(*op, instruction, operands) : std::nullopt) {
            return std::move(*outputs);
        }
        if (check_) {
            check_->noteOpaque(instruction);
        }
        return opaque_.run(engine_.runtime(), instruction, operands);
    }

    /// Nothing if the engine's own op turns out not to cover this call.
    std::optional<Tensors> attempt(const OpDef& op, const Instruction& instruction, const Values& operands) {
        try {
            Tensors outputs = runDefined(op, instruction, operands);
            return !check_ || check_->accepts(instruction, outputs) ? std::optional(std::move(outputs)) : std::nullopt;
        } catch (const Unsupported&) {
            return std::nullopt;
        } catch (const NeedsValues&) {
            return std::nullopt;
        } catch (const ModelError& error) {
            if (!check_ || instruction.observation->error || check_->confirms(instruction, error, {})) {
                throw;
            }
            return std::nullopt;
        }
    }

    Tensor inputFrom(const ObservedTensor& observed, bool requiresGrad, const std::vector<Tensor>& copiedFrom = {}) {
        Runtime& runtime = engine_.runtime();
        const Scoped mode(runtime.context.inferenceMode, observed.isInference);
        Tensor tensor = engine_.input(observed.packed ? observed.values() : observed.array, requiresGrad, copiedFrom);
        runtime.setFirstVersion(tensor, static_cast<std::uint32_t>(observed.version));
        return tensor;
    }

    Tensors runInput(const Instruction& instruction, const Values& operands) {
        ObservedTensor observed = instruction.observation->outputs.at(0);
        observed.isInference = instruction.observation->recorded ? observed.isInference : engine_.inferenceMode();
        Tensor tensor = inputFrom(observed, operands[0].boolean(), operands[1].tensors());
        if (instruction.observation->recorded && tensor.hasValues()) {
            // Later declarations may lie further along in the same storage.
            tensor.variable()->storage->elements = tensor.array().buffer->bytes() / heldSize(tensor.dtype());
        }
        return {tensor};
    }

    /// Stands in for the results that PyTorch gave and this run did not, so that the rest can go on.
    void completeOutputs(const Instruction& instruction, Tensors& outputs) {
        const std::vector<ObservedTensor>& observed = instruction.observation->outputs;
        outputs.resize(std::max(outputs.size(), std::min(observed.size(), instruction.outputs.size())));
        for (std::size_t i = 0; i < std::min(observed.size(), instruction.outputs.size()); ++i) {
            if (!outputs[i] && observed[i].exists && instruction.outputs[i]) {
                outputs[i] = inputFrom(observed[i], false);
            }
        }
    }

    Tensors runFunction(const Instruction& instruction, const Values& operands) {
        Tensors arguments;
        for (const Value& operand : operands) {
            arguments.push_back(operand.isTensor() ? operand.tensor() : Tensor());
        }
        const auto forward = [&](const std::vector<bool>&) { return runBlock(instruction.body, {}); };
        return engine_.applyFunction({instruction.name, forward, callback(instruction.callback)}, arguments);
    }

    bool isOnMeta(const Tensor& tensor) {
        const Trace& trace = engine_.trace();
        const OpId op = tensor && !tensor.hasValues() ? trace.tensors[tensor.id()].op : OpId();
        const InstructionId maker = op ? trace.ops[op].instruction : InstructionId();
        const auto seen = maker ? program_.instructions[maker].observation : nullptr;
        return seen && !seen->outputs.empty() && seen->outputs[0].device == "meta";
    }

    Tensors runBackwardCall(const Instruction& instruction, const Values& operands) {
        // Derivatives would otherwise fill tensors of zeros as large as the model.
        const Value::List& roots = operands[0].tensors();
        const Scoped shapes(engine_.runtime().withoutValues, !roots.empty() && isOnMeta(roots[0]));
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
        if (instruction.opcode == Opcode::Name) {
            engine_.name(read(instruction.operands[0].tensor()), instruction.name, instruction.operands[1].boolean());
            return {};
        }
        Values operands;
        for (const Operand& operand : instruction.operands) {
            operands.push_back(operand.map<Tensor>([&](Register reg) { return read(reg); }));
        }
        const bool isRecorded = instruction.observation && instruction.observation->recorded;
        if (isRecorded) {
            corrections_.apply(engine_.runtime(), *instruction.observation, registers_);
        }
        Tensors outputs = check_ ? performChecked(instruction, operands) : perform(instruction, std::move(operands));
        if (isRecorded) {
            completeOutputs(instruction, outputs);
        }
        return outputs;
    }

    Tensors performChecked(const Instruction& instruction, const Values& operands) {
        const SelfCheck::Mark mark = check_->before(instruction, operands);
        Tensors outputs;
        try {
            outputs = perform(instruction, operands);
        } catch (const ModelError& error) {
            if (check_->confirms(instruction, error, mark)) {
                throw;
            }
            return {};
        }
        check_->after(instruction, outputs, mark);
        return outputs;
    }

    Tensors perform(const Instruction& instruction, Values operands) {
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
    OpaqueOps opaque_;
    Engine engine_;
    std::vector<Tensor> registers_;
    /// What each register held last, for UseValue, whose source may be dead.
    std::vector<TensorId> lastBound_;
    std::vector<std::size_t> callCounts_;
    std::vector<HookHandle> hooks_;
    Corrections corrections_;
    std::optional<SelfCheck> check_;
    const CheckOptions* checkOptions_ = nullptr;
    const std::set<std::string>* distrusted_ = nullptr;
};

} // namespace

std::shared_ptr<Trace> replay(std::shared_ptr<const Program> program, const EngineOptions& options) {
    const std::shared_ptr<const Program> held = std::move(program);
    return Replayer(held, options).run();
}

std::shared_ptr<Trace> replayChecked(const std::shared_ptr<const Program>& program, const EngineOptions& options,
                                     const CheckOptions& check) {
    std::set<std::string> distrusted;
    std::optional<ReplayCheck> first;
    // Each round but the last adds an op to those that are run as opaque.
    for (;;) {
        const std::size_t before = distrusted.size();
        Replayer replayer(program, options);
        replayer.enableCheck(check, distrusted);
        try {
            std::shared_ptr<Trace> trace = replayer.run();
            distrusted.merge(replayer.suspects());
            first = first ? first : trace->replay;
            if (distrusted.size() == before) {
                if (first && trace->replay) {
                    first->opaqueOps = trace->replay->opaqueOps;
                }
                trace->replay = first;
                return trace;
            }
        } catch (const LimitExceeded&) {
            throw;
        } catch (const Refusal&) {
            const std::string op = replayer.lastDifferentiated();
            if (op.empty() || !distrusted.insert(op).second) {
                throw;
            }
        }
    }
}

} // namespace retrograde
