#include "core/load/recording/assembler.h"

#include "core/program/operands.h"

#include <algorithm>
#include <utility>

namespace retrograde::recording {

Assembler::Assembler(Sources sources) : levels_{{Program::kMain, Mode::Grad}} {
    program_.sources = std::move(sources);
}

Register Assembler::use(std::int64_t tensor) {
    return keep(registers_.find(tensor));
}

Register Assembler::keep(Register held) {
    if (held && isDropped(held)) {
        remove(std::exchange(drops_[held.index], {}));
        revived_.push_back(held);
    }
    return held;
}

Register Assembler::define(std::int64_t tensor) {
    Register& held = registers_[tensor];
    held = held ? keep(held) : program_.newRegister();
    return held;
}

void Assembler::drop(std::int64_t tensor) {
    addDrop(registers_.find(tensor));
}

void Assembler::forget(std::int64_t tensor) {
    addDrop(std::exchange(registers_[tensor], {}));
}

void Assembler::addDrop(Register held) {
    if (held && !isDropped(held)) {
        drops_[held.index] = add(Opcode::Drop, {}, packOperands(operands::OneTensor<>{held}));
    }
}

void Assembler::dropAll() {
    std::vector<Register> held = std::exchange(registers_, {}).ids();
    std::sort(held.begin(), held.end());
    for (const Register each : held) {
        addDrop(each);
    }
}

void Assembler::dropRevived() {
    for (const Register held : std::exchange(revived_, {})) {
        addDrop(held);
    }
}

void Assembler::setMode(Mode mode, StackId stack) {
    const Mode before = std::exchange(levels_.back().mode, mode);
    if (mode == before) {
        return;
    }
    if (mode == Mode::Inference || before == Mode::Inference) {
        add(Opcode::SetInference, stack, packOperands(operands::Switch<>{mode == Mode::Inference}));
    }
    add(Opcode::SetGradMode, stack, packOperands(operands::Switch<>{mode == Mode::Grad}));
}

InstructionId Assembler::add(const Instruction& instruction) {
    const InstructionId id = program_.instructions.add(instruction);
    list(id);
    return id;
}

InstructionId Assembler::add(Opcode opcode, StackId stack, std::vector<Operand> operands, Register output) {
    return add({.opcode = opcode,
                .stack = stack,
                .operands = std::move(operands),
                .outputs = output ? Registers{output} : Registers{}});
}

void Assembler::list(InstructionId instruction) {
    Level& level = levels_.back();
    (level.block ? program_.blocks[level.block].instructions : level.deferred).push_back(instruction);
}

void Assembler::enter(BlockId block, Mode mode) {
    levels_.push_back({block, mode});
}

void Assembler::defer() {
    levels_.push_back({BlockId(), levels_.back().mode});
}

std::vector<InstructionId> Assembler::leave() {
    std::vector<InstructionId> deferred = std::move(levels_.back().deferred);
    levels_.pop_back();
    // The user's code may leave another mode behind, as a checkpointed function that switches it does.
    levels_.back().mode = levels_.back().mode == Mode::Inference ? Mode::Inference : Mode::Unknown;
    return deferred;
}

void Assembler::place(const std::vector<InstructionId>& instructions) {
    for (const InstructionId instruction : instructions) {
        list(instruction);
    }
}

std::shared_ptr<Program> Assembler::finish() {
    std::vector<bool> isRemoved(program_.instructions.size());
    for (const InstructionId instruction : removed_) {
        isRemoved[instruction.index] = true;
    }
    for (Block& block : program_.blocks) {
        std::erase_if(block.instructions, [&](InstructionId instruction) { return isRemoved[instruction.index]; });
    }
    return std::make_shared<Program>(std::move(program_));
}

} // namespace retrograde::recording
