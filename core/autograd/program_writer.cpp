#include "core/autograd/program_writer.h"

#include "core/autograd/scoped.h"
#include "core/program/observation.h"
#include "core/trace/trace.h"

namespace retrograde {

InstructionId ProgramWriter::append(Opcode opcode, StackId stack, Symbol name, const Values& operands) {
    Instruction instruction{.opcode = opcode, .stack = stack, .name = name};
    instruction.operands.reserve(operands.size());
    for (const Value& operand : operands) {
        if (operand.isTensor() && operand.tensor().isWrappedNumber()) {
            instruction.operands.push_back(unwrapNumber<Register>(operand.tensor()));
        } else {
            instruction.operands.push_back(operand.map<Register>([&](const Tensor& t) { return registerOf(t); }));
        }
    }
    return program_->append(block_, std::move(instruction));
}

void ProgramWriter::setOutputs(InstructionId id, const Tensors& outputs, bool keepValues) {
    Instruction& instruction = (*this)[id];
    for (const Tensor& output : outputs) {
        instruction.outputs.push_back(!output                  ? Register()
                                      : output.variable()->reg ? output.variable()->reg
                                                               : bind(output));
    }
    if (keepValues) {
        auto observation = std::make_shared<Observation>();
        for (const Tensor& output : outputs) {
            ObservedTensor& observed = observation->outputs.emplace_back();
            if (output) {
                observed.array = output.array();
                observed.version = output.version();
                observed.requiresGrad = output.requiresGrad();
            }
        }
        instruction.observation = std::move(observation);
    }
}

void ProgramWriter::drop(const Variable& variable) {
    program_->append(block_, {.opcode = Opcode::Drop, .operands = {variable.reg}});
}

Returned ProgramWriter::writeBlock(InstructionId owner, CallbackId callback, const Tensors& parameters,
                                   const std::function<Returned()>& code) {
    const BlockId block = program_->blocks.add({});
    if (callback) {
        program_->callbacks[callback].calls.push_back(block);
    } else {
        (*this)[owner].body = block;
    }
    // A parameter has a register of its own inside the block, even if the program holds it already.
    std::vector<std::pair<Variable*, Register>> outerRegisters;
    for (const Tensor& parameter : parameters) {
        if (parameter && parameter.variable()->reg) {
            outerRegisters.emplace_back(parameter.variable(), parameter.variable()->reg);
        }
        program_->blocks[block].parameters.push_back(parameter ? bind(parameter) : Register());
    }
    const ScopeExit restore([&] {
        for (auto outer = outerRegisters.rbegin(); outer != outerRegisters.rend(); ++outer) {
            drop(*outer->first);
            outer->first->reg = outer->second;
        }
    });
    const Scoped inside(block_, block);
    Returned returned = code();
    for (const Tensor& result : returned.tensors) {
        const Register reg = result ? registerOf(result) : Register();
        program_->blocks[block].results.push_back(reg);
    }
    program_->blocks[block].returnedAt = returned.at;
    program_->blocks[block].returned = true;
    return returned;
}

void ProgramWriter::markCaughtInstructions() {
    for (const auto& [failure, id] : lastUnwound_) {
        if (trace_.failures[failure].outcome == Outcome::Caught) {
            (*this)[id].caught = true;
        }
    }
}

Register ProgramWriter::registerOf(const Tensor& tensor) {
    if (!tensor.variable()->reg) {
        // No instruction gave it to the program (the base of a gradient, say), so it enters as an input.
        const StackId stack = trace_.tensors[tensor.id()].stack;
        setOutputs(append(Opcode::Input, stack, {}, {tensor.requiresGrad(), Value::List()}), {tensor}, true);
    }
    return tensor.variable()->reg;
}

Register ProgramWriter::bind(const Tensor& tensor) {
    const Register reg = program_->newRegister();
    tensor.variable()->reg = reg;
    Register& recorded = trace_.tensors[tensor.id()].reg;
    recorded = recorded ? recorded : reg;
    return reg;
}

} // namespace retrograde
