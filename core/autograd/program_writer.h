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

    /// Starts an instruction, inside those that are open. It can be changed until it is closed.
    InstructionId open(Opcode opcode, StackId stack, Symbol name, const Values& operands);
    Instruction& current() { return open_[depth_ - 1].instruction; }
    /// With `keepValues`, a replay can take the results from the instruction's observation.
    void setOutputs(const Tensors& outputs, bool keepValues = false);
    void close();
    void drop(const Variable& variable);

    CallbackId newCallback() { return program_->callbacks.add({}); }
    /// Runs the user's code and writes its instructions to a new block: a call of `callback` if that is
    /// set, else the body of the current instruction.
    Returned writeBlock(CallbackId callback, const Tensors& parameters, const std::function<Returned()>& code);

    /// An exception is leaving an instruction. The last one that it leaves is where it may be caught.
    void unwinding(FailureId failure, InstructionId id) { lastUnwound_[failure] = id; }
    void markCaughtInstructions();

private:
    struct Open {
        InstructionId id;
        Instruction instruction;
    };

    Register registerOf(const Tensor& tensor);
    Register bind(const Tensor& tensor);

    Trace& trace_;
    std::shared_ptr<Program> program_ = std::make_shared<Program>();
    BlockId block_ = Program::kMain;
    /// Those past `depth_` are closed, and kept for their memory.
    std::vector<Open> open_;
    std::size_t depth_ = 0;
    Instruction drop_{.opcode = Opcode::Drop, .operands = {Operand()}};
    std::unordered_map<FailureId, InstructionId> lastUnwound_;
};

/// In the place of a tensor or a scalar, a list of two reals is a complex number.
template <class T>
bool isComplexNumber(const BasicValue<T>& value) {
    return value.template is<typename BasicValue<T>::Reals>() && value.reals().size() == 2;
}

template <class T>
DType wrappedNumberType(const BasicValue<T>& number) {
    if (number.template is<double>()) {
        return DType::Float64;
    }
    if (isComplexNumber(number)) {
        return DType::Complex128;
    }
    return number.template is<bool>() ? DType::Bool : DType::Int64;
}

/// The Python number that a wrapped number stands for.
template <class T>
BasicValue<T> unwrapNumber(const Tensor& number) {
    const Array array = number.array();
    if (array.dtype == DType::Bool) {
        return array.integerAt(0) != 0;
    }
    if (isComplex(array.dtype)) {
        return array.asReal().toDoubles();
    }
    return isFloating(array.dtype) ? BasicValue<T>(array.at(0)) : BasicValue<T>(array.integerAt(0));
}

} // namespace retrograde
