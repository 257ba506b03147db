#pragma once

#include <cstdint>

namespace retrograde {

/// Which of several things a Failure of one kind is. Where a comment names fields, they are the Failure's.
enum class FaultDetail : std::uint8_t {
    None,

    // SavedTensorModified and GraphFreed.
    ReadFromPython, ///< `grad_fn._saved_x` or `ctx.saved_tensors`, outside backward. `node` owns `slot`.

    // NonScalarRoot.
    IntegerRoot, ///< One element, but of a type that has no implicit seed.

    // SeedShapeMismatch.
    SeedCount,    ///< There are more or fewer seeds than roots.
    AssignedGrad, ///< `tensor.grad = other`, of another shape. Under DtypeMismatch, of another type.

    // NoGradPath.
    RootNeedsNoGrad,
    InputNeedsNoGrad,
    WatchedNeedsNoGrad, ///< `retain_grad` or a hook.

    // LeafModified.
    Resized, ///< `resize_` or `set_` on a tensor that requires grad, which need not be a leaf.

    // ViewModified.
    ViewDetached, ///< `detach_` on a view.

    // InvalidGradient.
    FromHook,
    NotATensor, ///< Or a tensor for an argument that is none.
    WrongCount,
    WrongShape,
    WrongPlace, ///< Another device or layout.

    // DtypeMismatch.
    MixedTypes,   ///< The derivative of `node` meets `tensor` and `other`, which are of two types.
    ComplexRoot,  ///< `tensor` is the root.
    SeedType,     ///< One of the root `tensor` and its seed `other` is complex, and one real.
    IntegerGrad,  ///< `tensor`, if it was made, is to require grad and is not of a floating-point type.
    AssignedData, ///< `tensor.data = other`, of a type that cannot stand in.

    // NonLeafUse. `tensor` requires grad, and has a `grad_fn` unless it is only turned into an array.
    GradUsed, ///< Its `.grad` was None.
    DeepCopied,
    Optimized,
    TurnedIntoArray,
    FlagSet, ///< `requires_grad_(False)`
    SentToProcess,
    AccumulationHooked, ///< `register_post_accumulate_grad_hook`

    // NotDifferentiable.
    NoDerivative,       ///< The op of `node` has none, or none for one of its arguments.
    OnceDifferentiable, ///< `node` stands for a backward that was marked so.
    CompiledOnce,       ///< A compiled region is differentiated twice.
    RanInEval,          ///< `node` is of a cuDNN RNN that ran in evaluation mode.
    NoBackward,         ///< The Function of `node` defines none.
    OutArgument,        ///< `op` is given `out=`, and `tensor` requires grad.
    ConstantArgument,   ///< `op` has no derivative for `tensor`, which requires grad, and says so in forward.

    // CheckpointMismatch.
    ReentrantUnderGrad, ///< `grad`, or `backward(inputs=...)`, reaches the reentrant checkpoint `node`.
    NoOutputNeedsGrad,  ///< Nothing that the reentrant checkpoint `node` recomputes requires grad.

    // ForwardRaised and BackwardRaised.
    NoneOperand, ///< Python was given None where it wanted a value. `tensor` is set if that was its `.grad`.
    OutOfMemory,
    AnomalyNan,          ///< Anomaly mode found a NaN in what `node` gave.
    DonatedBuffer,       ///< `node` is a compiled region's, and `call` keeps the graph.
    ReductionUnfinished, ///< DistributedDataParallel still waits for gradients of the iteration before.
    ReducedTwice,        ///< `node` accumulates into a leaf that DistributedDataParallel has already seen.
    PeerLost,            ///< A collective timed out, or another rank went away.
};

} // namespace retrograde
