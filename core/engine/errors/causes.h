#pragma once

// Gives an error that the engine did not find by itself its kind, and the tensors, slot and node of its story.

#include "core/autograd/runtime.h"
#include "core/engine/errors/error_texts.h"

namespace retrograde {

/// What was at hand where an error was raised.
struct ErrorSite {
    /// The instruction's tensors, in order.
    std::vector<Tensor> tensors;
    /// Of a backward call: the tensors that it differentiates by.
    std::vector<Tensor> inputs;
};

/// `failure` has its place already. Whatever cannot be told for sure is left none.
void findCause(Runtime& runtime, Failure& failure, const ErrorReading& reading, const ErrorSite& site);

/// The Raise instruction. An exception of Python's about a None is traced to the `.grad` that gave it.
[[noreturn]] void raiseExplained(Runtime& runtime, Symbol exception, const std::string& message);

} // namespace retrograde
