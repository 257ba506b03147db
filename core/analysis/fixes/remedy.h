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
    Reconnect,      ///< The `detach()`, `.data`, `item()` or `torch.tensor(x)` keeps the graph of `tensor`.
    StackCopies,    ///< The `torch.tensor([...])` becomes `torch.stack`.
    RequireGrad,    ///< `tensor` requires grad from its birth.
    PadGradients,   ///< The `return` at `stack` gives one value for each argument of `function`.
    NonReentrant,   ///< The checkpoint passes `use_reentrant=False`.

    // These exist only as text: no replay can try them.
    ConvertOperand,       ///< `op` gets `tensor` followed by `suffix`.
    ConvertResult,        ///< `tensor` is followed by `suffix` where it is made.
    DropInplaceFlag,      ///< The layers like the one that writes at `other` are built without `inplace=True`.
    RetainGrad,           ///< `tensor` keeps its gradient.
    RunAgain,             ///< The forward at `stack` runs after the update at `other`, for the backward `call`.
    MoveIntoLoop,         ///< The forward at `stack`, which `earlierCall` and `call` share, runs for each.
    RunEarlier,           ///< The statement at `stack` runs before the one at `other`.
    ClearList,            ///< The list that is summed at `stack` is emptied after the backward `call`.
    RemoveClearing,       ///< The `zero_grad()` at `stack` goes.
    ClearAfterStep,       ///< Or it moves after the step at `other`.
    AddClearing,          ///< The update at `stack` gets a clearing, which the backward at `other` follows.
    AddBackward,          ///< The step at `stack` follows a backward from `tensor`.
    AddStep,              ///< The optimizer built at `other` steps after the backward at `stack`.
    ClipBeforeStep,       ///< The clip at `stack` moves to just before the step at `other`.
    UnscaleBeforeClip,    ///< The scaler of the step at `other` unscales before the clip at `stack`.
    BuildOptimizerLater,  ///< The optimizer at `stack` is built after `other`.
    RegisterContainer,    ///< The container of what `stack` makes becomes a ModuleList or the like.
    MakeParameter,        ///< The attribute that `stack` makes becomes a Parameter.
    SaveForBackward,      ///< The attribute of `ctx` at `stack` becomes a saved tensor.
    ZeroInfinity,         ///< Of the CTC loss.
    DisableAutocastCache, ///< Of the block around `stack`.
    DropAttentionWeights, ///< `need_weights=False`
    MathAttention,
    DisableCudnn,
    FiniteMask,      ///< The `-inf` that goes into `tensor` at `stack` becomes the least finite number.
    StraightThrough, ///< The rounding at `stack` passes its gradient on.
    KeepBuffers,     ///< The file of `stack` switches donated buffers off.
    Uncompile,       ///< The `torch.compile` that made the region at `stack` goes.
    FindUnused,      ///< The DistributedDataParallel that is built at `stack` looks for unused parameters.
    CallWrapper,     ///< The `model.module(x)` at `stack` becomes `model(x)`.
    GatherWithGrad,  ///< The `all_gather` at `stack` becomes one with a derivative.
};

inline bool isOnlyText(EditKind kind) {
    return kind >= EditKind::ConvertOperand;
}

struct Edit {
    EditKind kind = EditKind::OutOfPlace;
    /// Where the code to change ran.
    StackId stack;
    StackId other;
    InstructionId instruction;
    OpId op;
    FunctionId function;
    CallId call;
    CallId earlierCall;
    TensorId tensor;
    TensorId seed;
    std::optional<double> low;
    std::optional<double> high;
    /// How many carried tensors the line takes.
    std::size_t count = 1;
    std::string suffix;
};

/// One way to deal with a finding. With no edits, it is advice that only the user can carry out.
struct Remedy {
    /// A sentence with no full stop, worded against the user's line.
    Message summary;
    Message caveat;
    std::vector<Edit> edits;
    /// The error goes, but its cause stays.
    bool hides = false;
    /// It works, but the program then trains something else than it was meant to.
    bool alters = false;
    /// The forward values were part of the fault, so it is no worse for changing them.
    bool correctsForward = false;
    /// It applies only if the code has the form that its patch needs.
    bool needsPatch = false;
    /// If it changes the loss, it amounts to deleting the write.
    bool mustKeepLoss = false;
};

/// The likeliest first.
std::vector<Remedy> remediesFor(const Trace& trace, const Finding& finding);

} // namespace retrograde::fixes
