#pragma once

#include "core/analysis/findings/finding.h"

#include <span>

namespace retrograde {

enum class FindingKind : std::uint8_t {
    SavedTensorModified,
    GraphFreed,
    SavedTensorDetached,
    MarkDirtyMisuse,
    NonScalarRoot,
    SeedShapeMismatch,
    NoGradPath,
    UnusedInput,
    LeafModified,
    ViewModified,
    OverlappingWrite,
    InvalidGradient,
    DtypeMismatch,
    NonLeafUse,
    NotDifferentiable,
    CheckpointMismatch,
    InferenceTensor,
    InvalidPartition,
    OutOfMemory,
    DonatedBuffer,
    ReductionUnfinished,
    ReducedTwice,
    CollectiveMismatch,
    BackwardRaised,
    ForwardRaised,
    NonFiniteGradient,
    SilentMutation,
    DisconnectedParameter,
    GraphLeak,
    WrongGradient,
    ZeroGradient,
    DeadLossTerm,
    StaleWeights,
    AccidentalBroadcast,
    NonFiniteLoss,
    CompileMismatch,
    ReplicaDrift,
    UnsteppedParameter,
    DiscardedGradient,
    StaleGradient,
    MissingBackward,
    MisplacedClip,
    LostUpdate,
    Divergence,
    NonFiniteUpdate,
    GradientUnchecked,
};

/// A row of the table from which SARIF's rules and the list in the manual come. The texts are our wording, for Message.
struct KindInfo {
    FindingKind kind;
    std::string_view id;
    /// The usual one. An error that the program catches is a note, and a warning that ends the run is an error.
    Severity severity;
    /// What happened.
    const char* description;
    /// The line that is blamed, with no full stop.
    const char* blames;
    /// What to change.
    const char* help;
    /// The few words by which PyTorch's own error is known, if it has one.
    const char* pytorchWords = "";
};

/// In the order of the enumeration.
std::span<const KindInfo> findingKinds();
const KindInfo& kindInfo(FindingKind kind);

} // namespace retrograde
