#pragma once

#include "core/analysis/findings/finding.h"
#include "core/analysis/shrink/sketch.h"
#include "core/trace/trace.h"

#include <set>

namespace retrograde::shrinking {

struct Selection {
    std::set<InstructionId> kept;
    /// Made-up tensors that may be leaves although the originals were not.
    std::set<Register> leaves;
    /// Put a Function of the same name, which saves the same tensors, in the place of each opaque op.
    bool standIns = true;
    /// Sum a result just before the backward that needs it, as people do, and not as soon as it is made.
    bool sumsLate = false;
};

/// Makes a whole program of any selection of a run's instructions. A tensor whose maker is left out is made up, and a
/// backward call whose root is left out starts from the sum of the failing node's own result.
class Extractor {
public:
    Extractor(const Trace& trace, const Finding& finding);

    /// The op that saves, the culprit, the instruction that fails, and what encloses them.
    const std::set<InstructionId>& pinned() const { return pinned_; }
    /// Those, and the aliases that tie them together. Enough for most faults.
    std::set<InstructionId> core() const;
    /// The core, and the last `count` instructions that a script can express.
    std::set<InstructionId> coreAndLast(std::size_t count) const;

    Sketch extract(const Selection& selection) const;

private:
    class Builder;

    struct Facts {
        BlockId block;
        OpId op;
        Mode mode = Mode::Grad;
    };

    void indexBlocks();
    void indexRegisters();
    void findAnchors();
    InstructionId makerOf(NodeId node) const;
    bool isExpressible(InstructionId id) const;
    void addWithOwners(InstructionId id, std::set<InstructionId>& set) const;
    void addAliases(TensorId tensor, std::set<InstructionId>& set) const;
    BlockId callbackOf(const Instruction& instruction) const;

    const Trace& trace_;
    const Program& program_;
    const Finding& finding_;
    const Failure& failure_;
    InstructionId saver_;
    std::set<InstructionId> pinned_;
    Table<InstructionId, Facts> facts_;
    Table<BlockId, InstructionId> owners_;
    Table<Register, TensorId> tensors_;
    std::vector<bool> isGlobal_;
    /// For a backward call, the instruction whose result can stand in for its roots, and that result.
    std::map<InstructionId, std::pair<InstructionId, Register>> anchors_;
};

} // namespace retrograde::shrinking
