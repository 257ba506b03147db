#pragma once

// A run does not say what its variables held. They are read from the source: what an assignment's right side computed,
// and what an op took where its expression names a single variable. An assignment that runs no op, such as `a = b`, is
// not seen, so each variable comes with the line from which it is known.

#include "core/trace/trace.h"

namespace retrograde {

struct SourceVariable {
    /// As it is written: "x" or "self.cache".
    std::string name;
    TensorId tensor;
    /// The frame at which it was last assigned or seen.
    StackId knownFrom;
};

/// The tensors that one call of a function can name just after a step. `frame` is a frame of that call, and of the
/// step's stack or of an op before it. For a step of backward they are those of forward, when the node was made.
/// The latest come first.
std::vector<SourceVariable> variablesAt(const Trace& trace, StepId step, StackId frame);

/// The same, and failing those a tensor that the run names so and that is alive. None if it is not known.
TensorId tensorNamed(const Trace& trace, StepId step, StackId frame, std::string_view name);

/// Whether a line of a frame's file belongs to the frame's own function, or like the frame to none.
bool isInFunctionOf(const Sources& sources, StackId frame, int line);

} // namespace retrograde
