#pragma once

#include "core/program/instruction_table.h"
#include "core/program/sources.h"

namespace retrograde {

/// In compilation.h.
struct Compilation;

/// Straight-line code. Registers are global, so a block may read what an enclosing or earlier one made.
struct Block {
    Registers parameters;
    std::vector<InstructionId> instructions;
    /// None for a result that is not a tensor.
    Registers results;
    /// The `return` that was taken.
    StackId returnedAt;
    /// False if an exception left the block.
    bool returned = false;
};

/// The user's code that the engine calls back. Each call that was seen is a block; one that never
/// ran is unknown.
struct Callback {
    std::vector<BlockId> calls;
};

/// What a run did, as instructions that can be edited and run again. Blocks list instructions by
/// id, so an edit leaves the ids of all the others as they were.
struct Program {
    static constexpr BlockId kMain{0};

    Program() { blocks.emplace_back(); }

    Register newRegister() { return Register(registerCount++); }
    InstructionId append(BlockId block, const Instruction& instruction) {
        return blocks[block].instructions.emplace_back(instructions.add(instruction));
    }

    Sources sources;
    InstructionTable instructions;
    Table<BlockId, Block> blocks;
    Table<CallbackId, Callback> callbacks;
    std::uint32_t registerCount = 0;
    /// What torch.compile made of the run. Null if it had no part in it.
    std::shared_ptr<const Compilation> compilation;
};

} // namespace retrograde
