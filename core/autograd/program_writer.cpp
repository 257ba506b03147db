#include "core/autograd/program_writer.h"

#include "core/autograd/scoped.h"
#include "core/program/observation.h"
#include "core/program/operands.h"
#include "core/trace/trace.h"

namespace retrograde {

InstructionId ProgramWriter::open(Opcode opcode, StackId stack, Symbol name, const Values& operands) {
    // This may write instructions of its own, which must come first.
    for (const Value& operand : operands) {
        if (!operand.isTensor() || !operand.tensor().isWrappedNumber()) {
            operand.forEachTensor([&](const Tensor& tensor) { registerOf(tensor); });
        }
    }
    if (depth_++ == open_.size()) {
        open_.emplace_back();
    }
    auto& [id, instruction] = open_[depth_ - 1];
    instruction.operands.clear();
    instruction.outputs.clear();
    instruction.opcode = opcode;
    instruction.stack = stack;
    instruction.name = name;
    instruction.body = {};
    instruction.callback = {};
    instruction.observation = nullptr;
    for (const Value& operand : operands) {
        if (operand.isTensor() && operand.tensor().isWrappedNumber()) {
            instruction.operands.push_back(unwrapNumber<Register>(operand.tensor()));
        } else {
            instruction.operands.push_back(operand.map<Register>([](const Tensor& t) { return t.variable()->reg; }));
        }
    }
    return id = program_->blocks[block_].instructions.emplace_back(program_->instructions.reserve());
}

void ProgramWriter::close() {
    const Open& last = open_[--depth_];
    program_->instructions.set(last.id, last.instruction);
}

void ProgramWriter::setOutputs(const Tensors& outputs, bool keepValues) {
    Instruction& instruction = current();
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
    drop_.operands.front() = variable.reg; // In place: packing a new list for each death is too slow.
    program_->append(block_, drop_);
}

Returned ProgramWriter::writeBlock(CallbackId callback, const Tensors& parameters,
                                   const std::function<Returned()>& code) {
    const BlockId block = program_->blocks.add({});
    if (callback) {
        program_->callbacks[callback].calls.push_back(block);
    } else {
        current().body = block;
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
            Instruction instruction = program_->instructions[id];
            instruction.caught = true;
            program_->instructions.set(id, instruction);
        }
    }
}

Register ProgramWriter::registerOf(const Tensor& tensor) {
    if (!tensor.variable()->reg) {
        // No instruction gave it to the program (the base of a gradient, say), so it enters as an input.
        const StackId stack = trace_.tensors[tensor.id()].stack;
        open(Opcode::Input, stack, {},
             packOperands<Values>(operands::Input<Tensor>{.requiresGrad = tensor.requiresGrad()}));
        setOutputs({tensor}, true);
        close();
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
