#include "core/analysis/shrink/run_index.h"

#include "core/program/operands.h"

namespace retrograde::shrinking {
namespace {

Mode modeOf(bool gradMode, bool inference) {
    if (inference) {
        return Mode::Inference;
    }
    return gradMode ? Mode::Grad : Mode::NoGrad;
}

} // namespace

RunIndex::RunIndex(const Trace& trace) : trace_(trace), program_(*trace.program) {
    indexBlocks();
    indexRegisters();
}

void RunIndex::indexBlocks() {
    facts_.resize(program_.instructions.size());
    owners_.resize(program_.blocks.size());
    for (const Block& block : program_.blocks) {
        // A block is made after the instruction that owns it, so its owner is known by now.
        const BlockId blockId = program_.blocks.idOf(block);
        const InstructionId owner = owners_[blockId];
        bool gradMode = !owner || program_.instructions.opcodeOf(owner) == Opcode::Checkpoint;
        bool inference = false;
        for (const InstructionId id : block.instructions) {
            const Instruction instruction = program_.instructions[id];
            if (instruction.opcode == Opcode::SetGradMode) {
                gradMode = readOperands<operands::Switch>(instruction.operands).on;
            } else if (instruction.opcode == Opcode::SetInference) {
                inference = readOperands<operands::Switch>(instruction.operands).on;
            }
            facts_[id] = {blockId, {}, modeOf(gradMode, inference)};
            for (const BlockId inner : {instruction.body, callbackOf(instruction)}) {
                if (inner) {
                    owners_[inner] = id;
                }
            }
        }
    }
}

void RunIndex::indexRegisters() {
    tensors_.resize(program_.registerCount);
    isGlobal_.resize(program_.registerCount);
    for (const TensorRecord& tensor : trace_.tensors) {
        if (tensor.reg && !tensors_[tensor.reg]) {
            tensors_[tensor.reg] = trace_.tensors.idOf(tensor);
        }
    }
    for (const OpRecord& op : trace_.ops) {
        if (op.instruction && op.phase == Phase::Program &&
            program_.instructions.opcodeOf(op.instruction) == Opcode::Op) {
            Facts& facts = facts_[op.instruction];
            facts.op = trace_.ops.idOf(op);
            facts.mode = modeOf(op.gradMode, facts.mode == Mode::Inference);
        }
    }
    for (const InstructionId id : program_.blocks[Program::kMain].instructions) {
        const Instruction instruction = program_.instructions[id];
        for (const Register output : instruction.outputs) {
            if (output) {
                isGlobal_[output.index] = true;
            }
        }
    }
}

InstructionId RunIndex::makerOf(NodeId id) const {
    if (!id) {
        return {};
    }
    const NodeRecord& node = trace_.nodes[trace_.nodes[id].wrapped ? trace_.nodes[id].wrapped : id];
    if (node.function) {
        return trace_.functions[node.function].instruction;
    }
    return node.op ? trace_.ops[node.op].instruction : InstructionId();
}

BlockId RunIndex::callbackOf(const Instruction& instruction) const {
    const bool wasCalled = instruction.callback && instruction.opcode != Opcode::RemoveHook &&
                           !program_.callbacks[instruction.callback].calls.empty();
    return wasCalled ? program_.callbacks[instruction.callback].calls.back() : BlockId();
}

} // namespace retrograde::shrinking
