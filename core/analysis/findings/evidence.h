#pragma once

// What the detector of each kind of finding knew, so that its remedies need not work it out again.
// Any id may be none, where the run does not say.

#include "core/analysis/findings/cut.h"
#include "core/analysis/findings/kinds.h"
#include "core/analysis/findings/training_evidence.h"

#include <variant>

namespace retrograde {
namespace evidence {

/// A value changed before the node that had kept it read it.
struct Overwrite {
    NodeId node;
    /// None for a tensor that was kept on `ctx`, or read by a recomputation.
    SlotId slot;
    WriteId write;
    /// The outermost call in which the node reads it.
    CallId reader;
};

/// A call goes through nodes that an earlier call went through.
struct SecondPass {
    CallId first;
    CallId second;
};

struct SavedTensorModified {
    static constexpr FindingKind kKind = FindingKind::SavedTensorModified;
    Overwrite overwrite;
    std::optional<SecondPass> secondPass;
};

struct GraphFreed {
    static constexpr FindingKind kKind = FindingKind::GraphFreed;
    SecondPass calls;
    /// Where one call meets its own earlier graph: the old node that it reaches, if that was computed only once...
    NodeId precomputed;
    /// ...and whether the leaves have been updated since.
    bool isOutOfDate = false;
};

struct SavedTensorDetached {
    static constexpr FindingKind kKind = FindingKind::SavedTensorDetached;
    SlotId slot;
    TensorId tensor;
    ActionId detach;
};

struct MarkDirtyMisuse {
    static constexpr FindingKind kKind = FindingKind::MarkDirtyMisuse;
    ActionId mark;
    TensorId tensor;
    bool isInput = false;
};

struct NonScalarRoot {
    static constexpr FindingKind kKind = FindingKind::NonScalarRoot;
    CallId call;
    TensorId root;
};

struct SeedShapeMismatch {
    static constexpr FindingKind kKind = FindingKind::SeedShapeMismatch;
    CallId call;
    TensorId root;
    TensorId seed;
};

struct NoGradPath {
    static constexpr FindingKind kKind = FindingKind::NoGradPath;
    TensorId tensor;
    bool isRoot = false;
    /// Of kind None if no cut is to blame, here and below.
    Cut cut;
};

struct UnusedInput {
    static constexpr FindingKind kKind = FindingKind::UnusedInput;
    CallId call;
    TensorId input;
    Cut cut;
};

/// Autograd objects to an in-place op, or to a Function's `mark_dirty`.
struct RefusedWrite {
    TensorId tensor;
    OpId op;
    ActionId mark;
};

struct LeafModified {
    static constexpr FindingKind kKind = FindingKind::LeafModified;
    RefusedWrite write;
};

struct ViewModified {
    static constexpr FindingKind kKind = FindingKind::ViewModified;
    RefusedWrite write;
};

struct OverlappingWrite {
    static constexpr FindingKind kKind = FindingKind::OverlappingWrite;
    OpId write;
    /// One of the two: an operand that overlaps the target, or the view at which the target came to overlap itself.
    TensorId operand;
    TensorId expanded;
};

struct InvalidGradient {
    static constexpr FindingKind kKind = FindingKind::InvalidGradient;
    enum class Flaw : std::uint8_t { FromHook, NotATensor, WrongCount, WrongShape };
    Flaw flaw = Flaw::WrongShape;
    FunctionId function;
};

struct DtypeMismatch {
    static constexpr FindingKind kKind = FindingKind::DtypeMismatch;
    /// The op that mixes two types, the operand to convert, and to what.
    OpId op;
    TensorId operand;
    DType wanted = DType::Float32;
    TensorId complexRoot;
};

struct NonLeafUse {
    static constexpr FindingKind kKind = FindingKind::NonLeafUse;
    TensorId tensor;
    /// Whether it was meant to collect gradients, and not just to hold a value.
    bool wantsLeaf = false;
};

struct NotDifferentiable {
    static constexpr FindingKind kKind = FindingKind::NotDifferentiable;
    /// The node of the forward op or Function that is blamed.
    NodeId node;
    bool isSecondDerivative = false;
    bool isCompiled = false;
};

struct CheckpointMismatch {
    static constexpr FindingKind kKind = FindingKind::CheckpointMismatch;
    /// Set if the checkpoint fails only for being reentrant.
    FunctionId reentrant;
};

struct InferenceTensor {
    static constexpr FindingKind kKind = FindingKind::InferenceTensor;
    TensorId tensor;
    /// Where the mode started.
    ActionId mode;
    OpId use;
    bool isWrite = false;
};

struct InvalidPartition {
    static constexpr FindingKind kKind = FindingKind::InvalidPartition;
};

struct OutOfMemory {
    static constexpr FindingKind kKind = FindingKind::OutOfMemory;
    /// Whether most of what the blamed line holds is saved for backward.
    bool isMostlySaved = false;
};

struct DonatedBuffer {
    static constexpr FindingKind kKind = FindingKind::DonatedBuffer;
    FunctionId region;
    CallId call;
};

struct ReductionUnfinished {
    static constexpr FindingKind kKind = FindingKind::ReductionUnfinished;
    /// Where DistributedDataParallel was built.
    StackId wrapper;
};

struct ReducedTwice {
    static constexpr FindingKind kKind = FindingKind::ReducedTwice;
    /// The reentrant checkpoint that makes the second use, if one does.
    FunctionId checkpoint;
};

struct CollectiveMismatch {
    static constexpr FindingKind kKind = FindingKind::CollectiveMismatch;
    /// The ranks issue the same collectives, in other orders.
    bool isOrder = false;
    bool isInBackward = false;
    /// It is between a send and its receive.
    bool isOfPair = false;
    /// A collective broke, and no file shows why.
    bool isUnexplained = false;
};

struct BackwardRaised {
    static constexpr FindingKind kKind = FindingKind::BackwardRaised;
    /// Set if the failure is in the calling of this Function's backward, and not on a line of it.
    FunctionId uncallable;
};

struct ForwardRaised {
    static constexpr FindingKind kKind = FindingKind::ForwardRaised;
};

struct NonFiniteBirth {
    enum class Cause : std::uint8_t {
        Unknown,
        NotRecorded, ///< Only the ledger saw it.
        Data,
        Domain,
        MaskedRow,
        CtcLengths,
        RepeatedSpectrum,
        SingularMatrix,
        EmptyMean,
        Spread,
        HalfOverflow,
        Overflow,
        OtherRank, ///< It comes from a rank whose file was not given.
    };
    /// In whose result or derivative it is born.
    OpId op;
    Cause cause = Cause::Unknown;
    /// The result of a compiled region that nothing uses, and whose zeros lead to it.
    TensorId unusedOutput;
};

struct NonFiniteGradient {
    static constexpr FindingKind kKind = FindingKind::NonFiniteGradient;
    NonFiniteBirth birth;
};

struct SilentMutation {
    static constexpr FindingKind kKind = FindingKind::SilentMutation;
    Overwrite overwrite;
};

struct DisconnectedParameter {
    static constexpr FindingKind kKind = FindingKind::DisconnectedParameter;
    Cut cut;
};

struct GraphLeak {
    static constexpr FindingKind kKind = FindingKind::GraphLeak;
    /// One of these: the op that joins each graph to the last, the tensor that is kept from each, or a cycle through
    /// `ctx`.
    OpId join;
    TensorId kept;
    bool isOnContext = false;
};

struct WrongGradient {
    static constexpr FindingKind kKind = FindingKind::WrongGradient;
};

struct ZeroGradient {
    static constexpr FindingKind kKind = FindingKind::ZeroGradient;
    enum class Cause : std::uint8_t { Unknown, Flat, ZeroFactors, Underflow, Saturated };
    Cause cause = Cause::Unknown;
    OpId op;
};

struct DeadLossTerm {
    static constexpr FindingKind kKind = FindingKind::DeadLossTerm;
    Cut cut;
};

struct StaleWeights {
    static constexpr FindingKind kKind = FindingKind::StaleWeights;
    OpId use;
    WriteId update;
};

struct AccidentalBroadcast {
    static constexpr FindingKind kKind = FindingKind::AccidentalBroadcast;
    OpId op;
    /// [N, 1] and [N].
    TensorId column;
    TensorId row;
};

struct NonFiniteLoss {
    static constexpr FindingKind kKind = FindingKind::NonFiniteLoss;
    NonFiniteBirth birth;
};

struct CompileMismatch {
    static constexpr FindingKind kKind = FindingKind::CompileMismatch;
    FunctionId region;
};

struct ReplicaDrift {
    static constexpr FindingKind kKind = FindingKind::ReplicaDrift;
    enum class Cause : std::uint8_t {
        Start,  ///< They never were equal.
        Bypass, ///< Forward calls the module inside DistributedDataParallel.
        NotReduced,
        GradientsChanged,
        Update,
        Write,
    };
    Cause cause = Cause::Update;
};

struct GradientUnchecked {
    static constexpr FindingKind kKind = FindingKind::GradientUnchecked;
};

using AnyKind =
    std::variant<SavedTensorModified, GraphFreed, SavedTensorDetached, MarkDirtyMisuse, NonScalarRoot,
                 SeedShapeMismatch, NoGradPath, UnusedInput, LeafModified, ViewModified, OverlappingWrite,
                 InvalidGradient, DtypeMismatch, NonLeafUse, NotDifferentiable, CheckpointMismatch, InferenceTensor,
                 InvalidPartition, OutOfMemory, DonatedBuffer, ReductionUnfinished, ReducedTwice, CollectiveMismatch,
                 BackwardRaised, ForwardRaised, NonFiniteGradient, SilentMutation, DisconnectedParameter, GraphLeak,
                 WrongGradient, ZeroGradient, DeadLossTerm, StaleWeights, AccidentalBroadcast, NonFiniteLoss,
                 CompileMismatch, ReplicaDrift, UnsteppedParameter, DiscardedGradient, StaleGradient, MissingBackward,
                 MisplacedClip, LostUpdate, Divergence, NonFiniteUpdate, GradientUnchecked>;

} // namespace evidence

/// It has one type for each FindingKind, in that order, so visiting it is an exhaustive dispatch over kinds.
struct Evidence : evidence::AnyKind {
    using evidence::AnyKind::AnyKind;

    FindingKind kind() const { return static_cast<FindingKind>(index()); }
};

} // namespace retrograde
