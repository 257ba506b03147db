#pragma once

#include <cstdint>

namespace retrograde {

/// What a Gap leaves unexamined. Each comment says what its `detail` holds.
enum class GapKind : std::uint8_t {
    FunctionTransform, ///< What runs under `torch.func` or `vmap`. The transform, if it is known.
    ForwardMode,       ///< Tangents of dual tensors.
    TensorSubclass,    ///< What a subclass does with the ops that it is given. The class.
    ChildProcess,      ///< A process that the program started. Its name, if it is known.
    EarlierGraph,      ///< A graph from before the recording, or from steps that were not kept. Its last node.
    CompiledRegion,    ///< The ops inside a compiled region. What kept its graphs from the recording, if that is known.
    UncheckedRegion,   ///< Whether a compiled region computes what its source ops do. Why not, as a noun.
    ReplayDiffers,     ///< The engine did something other than PyTorch. The first difference, as a clause.
    LostTrack,         ///< The engine could not follow, and went on from what PyTorch did. What it lacked, as a noun.
    UnknownTensors,    ///< Events on tensors whose origin was not recorded.
    RecorderProblem,   ///< The recorder failed. The last line of its traceback.
    GradientsDiffer,   ///< The replay's gradients are far from PyTorch's; see ReplayCheck::hasFarGradients.
    MissingValues,     ///< A check needed values that were not kept.
    TracedCode,        ///< What runs under `torch.jit.trace`, or the exporter that is built on it.
    CompiledAutograd,  ///< Backward passes that `torch.compile` compiles.
    CudaGraph,         ///< What a CUDA graph does when it is replayed.
    Unfinished,        ///< The end of a run that was killed, or is still going on. Its stack is where it last was.
    UnexplainedExit,   ///< The program exited with a failure, and no error is known. The status.
    IterationsLeftOut, ///< The ops outside `--iterations`. That option's value.
    UnlikeIterations,  ///< Dropped stretches of the run that were like none that was kept. How many.
    MissingRanks,      ///< The ranks whose files were not given, as in "ranks 1 and 2".
    UnreplayedRanks,   ///< The ops of ranks that did as another did. How many.
};

} // namespace retrograde
