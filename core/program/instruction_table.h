#pragma once

#include "core/program/instruction.h"

namespace retrograde {

/// A program's instructions, packed into a few bytes each and unpacked on every read. As structs, those of a
/// million-op recording and their observations would take a gigabyte.
class InstructionTable {
public:
    std::size_t size() const { return starts_.size(); }
    InstructionId nextId() const { return InstructionId(size()); }
    std::size_t bytes() const { return bytes_.size() + starts_.size() * sizeof(starts_[0]); }

    InstructionId add(const Instruction& instruction);
    /// An id whose instruction is to be set later, and must not be read before.
    InstructionId reserve();
    /// The old bytes are not reclaimed. Destructors call this, so it has no limit to refuse with.
    void set(InstructionId id, const Instruction& instruction);

    /// A copy; it is const so that an assignment to it does not compile.
    const Instruction operator[](InstructionId id) const; // NOLINT(readability-const-return-type)
    /// The same, reusing the memory of `instruction`.
    void read(InstructionId id, Instruction& instruction) const;
    /// These two spare the unpacking of operands and observation.
    Opcode opcodeOf(InstructionId id) const;
    StackId stackOf(InstructionId id) const;

private:
    std::vector<std::size_t> starts_;
    std::vector<std::uint8_t> bytes_;
    /// Observations that hold values, errors or gradients, or that belong to no op, are kept as they are.
    std::vector<std::shared_ptr<const Observation>> whole_;
};

} // namespace retrograde
