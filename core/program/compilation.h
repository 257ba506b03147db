#pragma once

// What torch.compile made of a run. Each call of a region is a Function of the program, whose body is the region's
// forward graph and whose callback is its backward graph.

#include "core/program/instruction.h"
#include "core/tensor/array.h"

#include <optional>

namespace retrograde {

using RegionId = Id<struct RegionTag>;
/// A node of Dynamo's graph: one call in the source.
using SiteId = Id<struct SiteTag>;

struct GraphValue {
    /// As PyTorch prints it, such as "addmm_3".
    Symbol name;
    /// Only a constant has values, and not every one.
    Array array;
    Symbol device;
    bool isConstant = false;
};

/// Its registers are those of its graph.
struct GraphOp {
    Symbol name;
    std::vector<Operand> operands;
    Registers outputs;
    SiteId site;
    /// The text of its line, where a cache knows no more.
    std::string code;
    /// The tensor that it writes to.
    Register target;
    bool isView = false;
    bool gradMode = false;
    /// It is a piece of a derivative, whichever side of the cut it runs on.
    bool isDerivative = false;

    template <class Visit>
    void forEachInput(Visit&& visit) const {
        for (const Operand& operand : operands) {
            operand.forEachTensor(visit);
        }
    }
};

struct CompiledGraph {
    Table<Register, GraphValue> values;
    /// None for one that is not a tensor.
    Registers inputs;
    Registers outputs;
    std::vector<GraphOp> ops;

    /// For each value, the position of the op that makes it, or -1.
    Table<Register, int> makers() const;
    /// For each value, the one in whose storage it lies.
    Table<Register, Register> owners() const;
    /// None if there is no such value.
    Register find(Symbol name) const;
};

struct RegionSite {
    StackId stack;
    std::string code;
    /// What eager mode runs for it.
    std::vector<Symbol> ops;
};

/// A tensor that crosses the cut.
struct RegionSlot {
    /// In the forward graph, and among the inputs of the backward one.
    Register value;
    Register received;
    /// Of its storage, which is the same for slots with the same number.
    std::int64_t bytes = 0;
    std::int64_t storage = 0;
    /// It lies in the memory of one of the region's inputs, or of one of its results.
    bool isInInput = false;
    bool isInOutput = false;
    /// Whether it shares that tensor's version counter.
    bool isChecked = true;
    /// Backward may overwrite it.
    bool isDonated = false;
};

/// What a leading result of the forward graph is to the source.
struct RegionReturn {
    enum class Kind : std::uint8_t { Unknown, Output, BaseOfOutput, UpdatedInput };
    Kind kind = Kind::Unknown;
    std::size_t position = 0;
};

/// A graph break, or a recompilation.
struct CompilerNotice {
    bool isGraphBreak = true;
    /// In PyTorch's words.
    std::string reason;
    StackId stack;
};

/// A region, with the sizes of one call.
struct Region {
    /// Of the compiled function.
    Symbol name;
    Symbol backend;
    /// PyTorch's, such as "0/1". Regions that differ only in their sizes share it.
    std::string compileId;
    /// Where the compiled function is called.
    StackId stack;
    std::optional<CompilerNotice> ending;
    Table<SiteId, RegionSite> sites;

    CompiledGraph forward;
    /// Not for inference.
    std::optional<CompiledGraph> backward;
    std::optional<CompiledGraph> joint;
    /// What eager mode would run. If it is missing, `obstacle` may say why.
    std::optional<CompiledGraph> source;
    std::string obstacle;

    std::vector<RegionReturn> returns;
    std::vector<RegionSlot> slots;
    /// For each last input of the backward graph, the return whose gradient it is.
    std::vector<std::size_t> tangents;

    StackId stackOf(const GraphOp& op) const { return op.site ? sites[op.site].stack : stack; }
    Register tangentInput(std::size_t position) const;
};

struct RegionCall {
    RegionId region;
    InstructionId function;
    /// The instruction of each op of the two graphs.
    std::vector<InstructionId> forwardOps;
    std::vector<InstructionId> backwardOps;
    /// What PyTorch saved for the values of the forward graph that follow from random draws or opaque ops.
    std::vector<std::pair<Register, Array>> drawn;
    /// The values that PyTorch's arguments had; none for a number or a parameter. Empty if they were not kept.
    std::vector<std::optional<Array>> given;

    /// All that PyTorch does for the call lies in [first, end). Both are none if the call did not return.
    InstructionId first;
    InstructionId end;
    /// The program's registers for the inputs and outputs of the source.
    Registers inputs;
    Registers outputs;
    bool gradMode = true;
    /// The source ops, by position, that are given a number which was read from a tensor.
    std::vector<std::pair<std::size_t, Register>> reads;
};

/// An op of one of a call's two graphs.
struct RegionOp {
    const RegionCall* call = nullptr;
    const Region* region = nullptr;
    const CompiledGraph* graph = nullptr;
    const GraphOp* op = nullptr;

    explicit operator bool() const { return op != nullptr; }
    bool isInBackward() const { return graph != &region->forward; }
};

struct Compilation {
    Table<RegionId, Region> regions;
    /// In the order of their instructions.
    std::vector<RegionCall> calls;
    std::vector<CompilerNotice> notices;

    /// Null for an instruction that is no region's Function.
    const RegionCall* callOf(InstructionId function) const;
    RegionOp opOf(InstructionId instruction) const;
};

} // namespace retrograde
