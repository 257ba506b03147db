#pragma once

#include "core/load/recording/assembler.h"
#include "core/program/compilation.h"

namespace retrograde::recording {

/// Writes the two graphs of one call of a region as the blocks of a Function.
class GraphWriter {
public:
    /// Fills in the ops of `call`, whose `drawn` values it uses.
    GraphWriter(Assembler& out, const Region& region, RegionCall& call) : out_(out), region_(region), call_(call) {}

    /// `seen` has what PyTorch returned, and the inputs whose writes it counted.
    BlockId writeForward(const std::vector<Operand>& arguments, const Observation& seen, Mode mode);
    BlockId writeBackward();
    /// What the forward block leaves alive, to be dropped once the Function has returned.
    const std::vector<Register>& leftovers() const { return leftovers_; }

private:
    /// Values that `kept` lists are not dropped after their last use.
    std::vector<InstructionId> writeOps(const CompiledGraph& graph, const Registers& kept);
    void declareConstants(const CompiledGraph& graph);
    InstructionId writeOp(const CompiledGraph& graph, const GraphOp& op);
    void save();
    void giveResults(Block& block, const Observation& seen);
    Register add(std::string_view op, std::vector<Operand> operands, StackId stack);
    void drop(Register held);

    Assembler& out_;
    const Region& region_;
    RegionCall& call_;
    /// The program's register for each value of the graph that is being written.
    Table<Register, Register> registers_;
    std::vector<ObservedValues> reloads_;
    std::vector<Register> leftovers_;
};

} // namespace retrograde::recording
