#pragma once

#include "core/program/number_map.h"
#include "core/program/observation.h"
#include "core/program/program.h"

namespace retrograde::recording {

enum class Mode : std::uint8_t { Unknown, Grad, NoGrad, Inference };

/// Lays instructions out in blocks, and keeps the books that events leave implicit: which register
/// holds which recorded tensor, when it is dropped, and when the grad mode changes.
class Assembler {
public:
    explicit Assembler(Sources sources);

    Program& program() { return program_; }

    /// None if the tensor is not known. One that was dropped lives on until after this use.
    Register use(std::int64_t tensor);
    bool knows(std::int64_t tensor) const { return static_cast<bool>(registers_.find(tensor)); }
    /// The tensor's register, made now if it has none.
    Register define(std::int64_t tensor);
    void drop(std::int64_t tensor);
    /// Drops a tensor, whose number may then be given to a new one.
    void forget(std::int64_t tensor);
    /// As use(), for a register that an earlier event gave.
    Register keep(Register held);
    bool isDropped(Register held) const { return static_cast<bool>(drops_.find(held.index)); }
    /// After a gap in the recording nothing from before it is of use.
    void dropAll();

    void setMode(Mode mode, StackId stack);
    InstructionId add(const Instruction& instruction);
    InstructionId add(Opcode opcode, StackId stack, std::vector<Operand> operands, Register output = {});
    /// Takes an instruction out of its block again.
    void remove(InstructionId instruction) { removed_.push_back(instruction); }

    /// What follows goes into `block`.
    void enter(BlockId block, Mode mode);
    /// What follows is set aside, to be placed after an instruction that is not complete yet.
    void defer();
    /// Ends the last enter() or defer(), and returns what was set aside.
    std::vector<InstructionId> leave();
    /// Lists instructions that were made earlier.
    void place(const std::vector<InstructionId>& instructions);
    /// Drops again what use() has kept alive.
    void dropRevived();

    std::shared_ptr<Program> finish();

private:
    struct Level {
        BlockId block;
        Mode mode = Mode::Unknown;
        std::vector<InstructionId> deferred;
    };

    void list(InstructionId instruction);
    void addDrop(Register held);

    Program program_;
    std::vector<Level> levels_;
    NumberMap<Register> registers_;
    /// By register.
    NumberMap<InstructionId> drops_;
    std::vector<Register> revived_;
    std::vector<InstructionId> removed_;
};

} // namespace retrograde::recording
