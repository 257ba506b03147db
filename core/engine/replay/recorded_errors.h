#pragma once

#include "core/engine/errors/error_texts.h"
#include "core/engine/replay/links.h"

namespace retrograde {

/// Sees to it that an error of PyTorch's is a failure in the trace, of the right kind and at the right place.
/// Each method is for an instruction whose observation has an error.
class RecordedErrors {
public:
    /// One run of such an instruction.
    struct Attempt {
        const Instruction& instruction;
        const Values& arguments;
        TraceMark mark;

        const ObservedError& error() const { return *instruction.observation->error; }
        ErrorReading reading() const { return readError(error().exception, error().message); }
    };

    RecordedErrors(Runtime& runtime, const RegisterFile& registers, const Links& links)
        : runtime_(runtime), registers_(registers), links_(links) {}

    /// If PyTorch's backward call failed in a node and the engine gets through that node, it is to fail right after.
    void awaitInNode(const Attempt& attempt);
    /// Raises the error on PyTorch's word alone.
    [[noreturn]] void raise(const Attempt& attempt);
    /// Where the engine's own failure says less than PyTorch's error, or something else, PyTorch's takes its place.
    void reconcile(const Attempt& attempt, FailureId id);

    /// Whether the engine did not come upon this failure by itself.
    bool isAdopted(FailureId id) const { return id == adopted_; }
    /// Whether an instruction inside this one has dealt with the failure.
    bool isReconciled(FailureId id) const { return id == reconciled_; }

private:
    std::vector<NodePtr> nodesThatMayHaveFailed(const Attempt& attempt) const;
    void place(const Attempt& attempt, Failure& failure) const;

    Runtime& runtime_;
    const RegisterFile& registers_;
    const Links& links_;
    FailureId adopted_;
    FailureId reconciled_;
};

} // namespace retrograde
