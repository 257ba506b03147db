#pragma once

#include "core/program/program.h"

#include <map>

namespace retrograde {

/// A copy of a program, whose instructions can be changed in place.
class ProgramDraft {
public:
    explicit ProgramDraft(const Program& original) : program_(std::make_shared<Program>(original)) {}

    /// Its `instructions` do not show the changes until finish().
    Program* operator->() { return program_.get(); }

    Instruction& operator[](InstructionId id) {
        const auto [entry, isNew] = opened_.try_emplace(id);
        if (isNew) {
            program_->instructions.read(id, entry->second);
        }
        return entry->second;
    }

    std::shared_ptr<Program> finish() {
        for (const auto& [id, instruction] : opened_) {
            program_->instructions.set(id, instruction);
        }
        return program_;
    }

private:
    std::shared_ptr<Program> program_;
    std::map<InstructionId, Instruction> opened_;
};

} // namespace retrograde
