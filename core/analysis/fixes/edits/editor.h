#pragma once

#include "core/analysis/fixes/remedy.h"
#include "core/program/operands.h"
#include "core/program/program_draft.h"

#include <map>

namespace retrograde::fixes {

/// Applies edits to a copy of a trace's program. Each returns false if instructions cannot express the edit.
///
/// A register is a variable: `r = clone(r)` gives all later instructions the copy, with no need to rename anything.
class Editor {
public:
    explicit Editor(const Trace& trace) : trace_(trace), original_(*trace.program), program_(original_) {}

    bool apply(const Edit& edit);
    void forgetSpoiledValues();
    std::shared_ptr<Program> finish();

private:
    struct Splice {
        std::vector<InstructionId> before;
        std::vector<InstructionId> after;
        bool removed = false;
    };
    /// A tensor among an instruction's operands.
    struct Position {
        std::size_t operand;
        /// Within a list.
        std::size_t item;
    };
    /// Changes one run of the edit's line.
    using Change = bool (Editor::*)(const Edit&, InstructionId);

    // editor.cpp
    Instruction& at(InstructionId id) { return program_[id]; }
    bool atEachRepeat(const Edit& edit, Change change);
    bool isSamePlace(StackId a, StackId b) const;
    bool isSameLine(StackId a, StackId b) const;
    std::vector<InstructionId> repeatsOf(InstructionId id) const;
    OpId opOf(InstructionId id);
    InstructionId make(InstructionId near, Opcode opcode, std::string_view name, std::vector<Operand> operands,
                       Registers outputs = {});
    InstructionId makeGradMode(InstructionId near, bool enabled);
    Register temporary(InstructionId user, std::string_view op, std::vector<Operand> operands);
    void rebind(std::vector<InstructionId>& list, InstructionId near, std::string_view op, Register reg);
    void replace(InstructionId id, std::string_view op, const Operand& operand, const Registers& outputs);

    // writes.cpp
    bool outOfPlace(const Edit& edit, InstructionId id);
    bool detachOutOfPlace(const Edit& edit, InstructionId id);
    bool underNoGrad(const Edit& edit, InstructionId id);
    bool singleViews(const Edit& edit, InstructionId id);
    bool dropDirty(const Edit& edit, InstructionId id);
    bool moveAfter(const Edit& edit);
    bool gradModeBefore(std::vector<InstructionId>::const_iterator position) const;

    // values.cpp
    std::vector<Position> positionsOf(const Edit& edit) const;
    bool isArgument(const Edit& edit, std::size_t position) const;
    Register changedValue(const Edit& edit, InstructionId id, Register value);
    bool changeOperand(const Edit& edit, InstructionId id);
    void renameWithin(InstructionId function, Register from, Register to);
    bool changeResult(const Edit& edit, InstructionId id);
    bool changeMode(const Edit& edit, InstructionId id);
    bool reconnect(const Edit& edit, InstructionId id);

    // calls.cpp
    bool changeFlags(const Edit& edit, InstructionId id);
    bool changeRoot(const Edit& edit, InstructionId id);
    bool padGradients(const Edit& edit);

    const Trace& trace_;
    const Program& original_;
    ProgramDraft program_;
    std::map<InstructionId, Splice> splices_;
    /// By instruction.
    std::vector<OpId> ops_;
};

} // namespace retrograde::fixes
