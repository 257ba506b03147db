#pragma once

#include "core/trace/records.h"

namespace retrograde {

/// Why a value passes on while its gradient cannot come back.
enum class CutKind : std::uint8_t {
    None,
    Detach,            ///< `detach()` or `detach_()`.
    Data,              ///< `.data`
    NoGrad,            ///< An op with grad mode off.
    Discrete,          ///< An op with an integer or boolean result.
    NoDerivative,      ///< An op that has no gradient for this argument.
    Copied,            ///< `torch.tensor([a, b])`
    Read,              ///< `item()`, `numpy()` and the like.
    Frozen,            ///< `requires_grad_(False)`
    FunctionBody,      ///< Used in the forward of a Function that does not get it as an input.
    NonDifferentiable, ///< `mark_non_differentiable`
    NoneReturned,      ///< A custom backward gave None for it.
    NoCreateGraph,     ///< A gradient that was computed without `create_graph`.
    Collective,        ///< A collective that has no derivative.
};

struct Cut {
    CutKind kind = CutKind::None;
    /// The last tensor that still required grad.
    TensorId tensor;
    /// The op, the Function or the way of reading.
    Symbol name;
    StackId stack;
    InstructionId instruction;
    EventId event;
    /// Set if an op is the cut.
    OpId op;
    /// The value is stored into a leaf or its `.data`, as when one network computes the weights of another.
    bool isStore = false;
};

} // namespace retrograde
