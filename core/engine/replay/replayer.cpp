#include "core/engine/replay/replayer.h"

#include "core/program/operands.h"

#include <fmt/format.h>

namespace retrograde {

Replayer::Replayer(const std::shared_ptr<const Program>& program, const EngineOptions& options)
    : program_(*program), engine_(options, program), runtime_(engine_.runtime()), trace_(engine_.trace()),
      links_(trace_, registers_), corrections_(runtime_, registers_, links_), errors_(runtime_, registers_, links_) {
    registers_.resize(program_.registerCount);
    lastBound_.resize(program_.registerCount);
    callCounts_.resize(program_.callbacks.size());
    hooks_.resize(program_.callbacks.size());
}

std::shared_ptr<Trace> Replayer::run() {
    FailureId fatal;
    try {
        runBlock(Program::kMain, {});
    } catch (const ModelError& error) {
        fatal = error.failure;
    } catch (const Unknown& unknown) {
        trace_.incomplete = true;
        trace_.remarks.push_back(fmt::format("The replay stops where it needs {}.", unknown.what));
    }
    publishVariables();
    if (comparison_) {
        trace_.replay = comparison_->result();
        noteUnseenGraphs();
    }
    return engine_.finish(fatal);
}

void Replayer::publishVariables() {
    if (checkOptions_ != nullptr) {
        for (const auto& [name, held] : checkOptions_->variables) {
            if (registers_[held]) {
                engine_.publish(name, registers_[held]);
            }
        }
        return;
    }
    for (const Tensor& tensor : registers_) {
        if (const Symbol name = tensor ? trace_.tensors[tensor.id()].name : Symbol(); !name.empty()) {
            engine_.publish(name.str(), tensor);
        }
    }
}

Tensor Replayer::read(Register held) {
    if (!held) {
        return {};
    }
    if (!registers_[held]) {
        loseTrack("a tensor that this run has not made");
    }
    return registers_[held];
}

void Replayer::bind(const Registers& targets, const Tensors& tensors) {
    for (std::size_t i = 0; i < std::min(targets.size(), tensors.size()); ++i) {
        if (!targets[i]) {
            continue;
        }
        registers_[targets[i]] = tensors[i];
        if (!tensors[i]) {
            continue;
        }
        lastBound_[targets[i]] = tensors[i].id();
        if (Register& recorded = trace_.tensors[tensors[i].id()].reg; !recorded) {
            recorded = targets[i];
        }
    }
}

Returned Replayer::runBlock(BlockId id, const Tensors& arguments) {
    const Block& block = program_.blocks[id];
    bind(block.parameters, arguments);
    for (std::size_t i = 0; comparison_ && i < std::min(block.parameters.size(), arguments.size()); ++i) {
        links_.ignoreVersionOf(arguments[i]);
    }
    Instruction instruction;
    for (const InstructionId next : block.instructions) {
        program_.instructions.read(next, instruction);
        const Scoped current(runtime_.context.instruction, next);
        try {
            bind(instruction.outputs, execute(instruction));
        } catch (const ModelError& error) {
            if (!instruction.caught) {
                throw;
            }
            // The other threads go on.
            if (Failure& failure = trace_.failures[error.failure]; !failure.thread.empty()) {
                failure.outcome = Outcome::Fatal;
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
Replayer::Callee Replayer::callback(CallbackId id, Callee standIn) {
    return [this, id, standIn = std::move(standIn)](const Tensors& arguments) {
        if (id && !program_.callbacks[id].calls.empty()) {
            const std::vector<BlockId>& calls = program_.callbacks[id].calls;
            return runBlock(calls[std::min(callCounts_[id]++, calls.size() - 1)], arguments);
        }
        const std::string lacking = "a custom backward, hook or recomputation that never ran";
        if (!standIn) {
            throw Unknown{lacking};
        }
        loseTrack(lacking);
        return standIn(arguments);
    };
}

Tensors Replayer::execute(const Instruction& instruction) {
    // These two name tensors that need not be alive.
    if (instruction.opcode == Opcode::Drop) {
        return perform(instruction, {});
    }
    engine_.setStack(instruction.stack);
    if (instruction.opcode == Opcode::UseValue) {
        return perform(instruction, {});
    }
    const std::size_t lostBefore = timesLost_;
    Values arguments;
    for (const Operand& operand : instruction.operands) {
        arguments.push_back(operand.map<Tensor>([&](Register held) { return read(held); }));
    }
    if (instruction.observation) {
        corrections_.reload(*instruction.observation);
    }
    if (comparison_) {
        return performFollowing(instruction, arguments, timesLost_ == lostBefore);
    }
    return performUnchecked(instruction, std::move(arguments));
}

/// An edit may have cured the error that was recorded, so none is raised on PyTorch's word.
Tensors Replayer::performUnchecked(const Instruction& instruction, Values arguments) {
    if (!instruction.observation || !instruction.observation->recorded) {
        return perform(instruction, std::move(arguments));
    }
    const TraceMark mark(trace_);
    try {
        Tensors outputs = perform(instruction, arguments);
        completeOutputs(instruction, arguments, outputs);
        return outputs;
    } catch (const ModelError& error) {
        if (const auto& seen = instruction.observation->error) {
            // It may also have led to another error, which keeps its own kind.
            Failure& failure = trace_.failures[error.failure];
            failure.thread = seen->thread;
            if (failure.message == seen->message) {
                errors_.reconcile({instruction, arguments, mark}, error.failure);
            }
        }
        throw;
    }
}

} // namespace retrograde
