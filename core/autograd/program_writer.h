#pragma once

#include "core/autograd/graph.h"

#include <unordered_map>

namespace retrograde {

class Trace;

/// Writes down the instructions of a run as they are issued.
class ProgramWriter {
public:
    explicit ProgramWriter(Trace& trace) : trace_(trace) {}

    const std::shared_ptr<Program>& program() const { return program_; }
    Instruction& operator[](InstructionId id) { return program_->instructions[id]; }

    InstructionId append(Opcode opcode, StackId stack, Symbol name, const Values& operands);
    /// With `keepValues`, a replay can take the results from the instruction's observation.
    void setOutputs(InstructionId id, const Tensors& outputs, bool keepValues = false);
    void drop(const Variable& variable);

    CallbackId newCallback() { return program_->callbacks.add({}); }
    /// Runs the user's code and writes its instructions to a new block: a call of `callback` if that is
    /// set, else the body of `owner`.
    Returned writeBlock(InstructionId owner, CallbackId callback, const Tensors& parameters,
                        const std::function<Returned()>& code);

    /// An exception is leaving an instruction. The last one that it leaves is where it may be caught.
    void unwinding(FailureId failure, InstructionId id) { lastUnwound_[failure] = id; }
    void markCaughtInstructions();

private:
    Register registerOf(const Tensor& tensor);
    Register bind(const Tensor& tensor);

    Trace& trace_;
    std::shared_ptr<Program> program_ = std::make_shared<Program>();
    BlockId block_ = Program::kMain;
    std::unordered_map<FailureId, InstructionId> lastUnwound_;
};

/// The Python number that a wrapped number stands for.
template <class T>
BasicValue<T> unwrapNumber(const Tensor& number) {
    const Array array = number.array();
    if (array.dtype == DType::Bool) {
        return array.integerAt(0) != 0;
    }
    return isFloating(array.dtype) ? BasicValue<T>(array.at(0)) : BasicValue<T>(array.integerAt(0));
}

} // namespace retrograde
