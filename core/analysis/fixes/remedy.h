#pragma once

#include "core/analysis/findings/finding.h"
#include "core/trace/trace.h"

namespace retrograde::fixes {

/// A change, described by what the run did. patches.h turns it into text and program_edits.h into instructions.
enum class EditKind : std::uint8_t {
    OutOfPlace,       ///< The write `op` gives a new tensor.
    CloneOperand,     ///< `op` gets a copy of `tensor`.
    DetachOperand,    ///< `op` gets `tensor` detached.
    ClampOperand,     ///< `op` gets `tensor` clamped to `low` and `high`.
    CloneResult,      ///< What follows `op` or `function` gets a copy of its result `tensor`.
    DetachCarried,    ///< `tensor`, which `op` takes from an earlier step, is detached after the backward `call`.
    DetachOutOfPlace, ///< The `detach_` becomes `detach`.
    UnderNoGrad,      ///< `op` runs with grad mode off.
    MoveAfter,        ///< The user's statement that holds `op` moves after the backward `call`.
    SingleViews,      ///< The views that `op` takes together are taken one by one.
    UpdateInPlace,    ///< The `w = w - step` at `op` becomes `w -= step`, and `w.grad` is reset.
    RetainGraph,
    ReleaseGraph,
    CreateGraph,
    SumRoot,     ///< `call` starts from the sum of `tensor`.
    MeanRoot,    ///< Or from its mean.
    SeedOnes,    ///< `call` seeds `tensor` with ones.
    ReshapeSeed, ///< `seed` takes the shape of its root, `tensor`.
    AllowUnused,
    DropDirty,      ///< `mark_dirty` no longer lists `tensor`.
    LeaveNoGrad,    ///< The mode that starts at `stack` records gradients.
    SoftenToNoGrad, ///< The inference mode that starts at `stack` becomes `no_grad`.
    Reconnect,      ///< The `detach()`, `.data`, `item()` or `torch.tensor([...])` keeps the graph of `tensor`.
    RequireGrad,    ///< `tensor` requires grad from its birth.
    PadGradients,   ///< The `return` at `stack` gives one value for each argument of `function`.
    NonReentrant,   ///< The checkpoint passes `use_reentrant=False`.
};

struct Edit {
    EditKind kind = EditKind::OutOfPlace;
    /// Where the code to change ran.
    StackId stack;
    InstructionId instruction;
    OpId op;
    FunctionId function;
    CallId call;
    TensorId tensor;
    TensorId seed;
    std::optional<double> low;
    std::optional<double> high;
};

/// One way to deal with a finding. With no edits, it is advice that only the user can carry out.
struct Remedy {
    /// A sentence with no full stop, worded against the user's line.
    Message summary;
    Message caveat;
    std::vector<Edit> edits;
    /// The error goes, but its cause stays.
    bool hides = false;
    /// If it changes the loss, it amounts to deleting the write.
    bool mustKeepLoss = false;
};

/// The likeliest first.
std::vector<Remedy> remediesFor(const Trace& trace, const Finding& finding);

} // namespace retrograde::fixes
