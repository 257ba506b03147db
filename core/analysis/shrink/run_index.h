#pragma once

#include "core/analysis/shrink/sketch.h"
#include "core/trace/trace.h"

namespace retrograde::shrinking {

/// Ties a run's instructions and registers to its records.
class RunIndex {
public:
    struct Facts {
        BlockId block;
        OpId op;
        Mode mode = Mode::Grad;
    };

    explicit RunIndex(const Trace& trace);

    const Facts& factsAt(InstructionId id) const { return facts_[id]; }
    /// The instruction whose body or callback it is; none for the main block.
    InstructionId ownerOf(BlockId block) const { return owners_[block]; }
    /// The first tensor that the register held; none for a register that the run lacks.
    TensorId tensorOf(Register reg) const { return reg.index < tensors_.size() ? tensors_[reg] : TensorId(); }
    /// Whether the main block defines it.
    bool isGlobal(Register reg) const { return reg.index < isGlobal_.size() && isGlobal_[reg.index]; }
    InstructionId makerOf(NodeId node) const;
    /// The last call of its callback, which is the one that failed if any did.
    BlockId callbackOf(const Instruction& instruction) const;

private:
    void indexBlocks();
    void indexRegisters();

    const Trace& trace_;
    const Program& program_;
    Table<InstructionId, Facts> facts_;
    Table<BlockId, InstructionId> owners_;
    Table<Register, TensorId> tensors_;
    std::vector<bool> isGlobal_;
};

} // namespace retrograde::shrinking
