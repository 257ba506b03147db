#pragma once

#include "core/analysis/shrink/sketch_builder.h"

namespace retrograde::shrinking {

/// Chooses the instructions of a run from which the search for a repro starts.
class Extractor {
public:
    Extractor(const Trace& trace, Fault fault);

    const Fault& fault() const { return fault_; }
    /// The op that saves, the culprit, the instruction that fails, and what encloses them.
    const std::set<InstructionId>& pinned() const { return pinned_; }
    /// Those, and the aliases that tie them together. Enough for most faults.
    std::set<InstructionId> core() const;
    /// The core, and the last `count` instructions that a script can express.
    std::set<InstructionId> coreAndLast(std::size_t count) const;

    Sketch extract(const Selection& selection) const { return buildSketch(trace_, index_, fault_, selection); }

private:
    void findAnchors();
    bool isExpressible(InstructionId id) const;
    bool makesFilledOperand(InstructionId id, const Instruction& instruction) const;
    void addWithOwners(InstructionId id, std::set<InstructionId>& set) const;
    void addAliases(TensorId tensor, std::set<InstructionId>& set) const;

    const Trace& trace_;
    const Program& program_;
    const RunIndex index_;
    Fault fault_;
    std::set<InstructionId> pinned_;
};

} // namespace retrograde::shrinking
