#pragma once

// What PyTorch was seen to do. A replay takes from it whatever the engine cannot work out itself
// (inputs, random numbers, ops that it lacks), and checks everything else against it.

#include "core/program/ids.h"
#include "core/program/symbol.h"
#include "core/tensor/array.h"

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace retrograde {

/// A node's number in a recording. None for a node that no recorded op made, such as AccumulateGrad.
using NodeKey = Id<struct NodeKeyTag>;

/// The op that stands for a graph which the recording does not have.
inline constexpr std::string_view kUnrecordedHistory = "unrecorded_history";
/// The name of a SetRequiresGrad or SetGrad that only says how its tensor entered the run, as the flag in
/// `torch.ones(2, requires_grad=True)` does.
inline constexpr std::string_view kAtBirth = "at birth";

struct ObservedTensor {
    /// The layout, with the values where they were kept.
    Array array;
    std::int64_t version = 0;
    bool requiresGrad = false;
    /// False where an op gave None, or something other than a tensor.
    bool exists = true;
    bool isInference = false;
    /// Bits of NonFinite. Both are set if the recording does not say which it is.
    std::uint8_t nonFinite = 0;
    /// Empty for the CPU.
    Symbol device;
    NodeKey node;
    /// The values in row-major order, for a part of a storage that `array` would hold wastefully.
    BufferPtr packed;

    Array values() const { return packed ? Array{Layout::contiguous(array.sizes, array.dtype), packed} : array; }
};

struct ObservedEdge {
    NodeKey key;
    /// Empty for an input that needs no gradient.
    Symbol name;
    std::uint32_t port = 0;
};

struct ObservedSlot {
    Symbol name;
    /// None for a saved output, a clone or a Python number.
    Register tensor;
    std::int64_t version = 0;
};

struct ObservedNode {
    NodeKey key;
    Symbol name;
    std::vector<ObservedEdge> edges;
    /// Those that held a tensor. Unknown under saved-tensor hooks.
    std::optional<std::vector<ObservedSlot>> slots;
    /// For a node that the engine cannot differentiate: what each of its runs gave, by edge.
    std::vector<std::vector<ObservedTensor>> gradients;
    /// For a compiled region: what its first run was given, by port. Empty if that was not kept.
    std::vector<ObservedTensor> received;
};

struct ObservedError {
    Symbol exception;
    std::string message;
    StackId stack;
    /// The tensor that it is about, where it was raised outside any op.
    Register tensor;
    /// As in Failure.
    bool wasHandled = false;
    Symbol thread;
};

/// Values to put into a tensor that the program already holds, with no write recorded.
struct ObservedValues {
    Register tensor;
    ObservedTensor seen;
    /// The tensor is a view of a data set whose other values were not kept.
    bool isPart = false;
    /// Steps have been dropped since its last use, so its version and `gradient` are taken over too.
    bool isResumed = false;
    Register gradient;
};

struct ObservedRun {
    NodeKey key;
    Symbol name;
    /// Of the gradients that it received, as in ObservedTensor.
    std::uint8_t nonFinite = 0;
    /// The same for each gradient that it gave and that was worse than those, with the position of its edge.
    std::vector<std::pair<std::size_t, std::uint8_t>> births;
};

struct ObservedBackward {
    /// For each root and input that was given as a gradient edge, its node and port. Others have no key.
    std::vector<ObservedEdge> rootEdges;
    std::vector<ObservedEdge> inputEdges;
    /// The nodes of this call as they started, without those of calls nested in it.
    std::vector<ObservedRun> order;
    /// The `.grad` of each leaf as the call returned.
    std::vector<ObservedValues> gradients;
    /// Other ranks had a part in those.
    bool reduced = false;
    /// The call's error came from the last node in `order` itself, and not from Python code that was recorded.
    bool failedInLast = false;
};

/// A new field also needs a place in codeObservation or isPlain, in instruction_table.cpp.
struct Observation {
    std::vector<ObservedTensor> outputs;

    // The rest is for recordings.
    /// Whether the fields below were filled in, so that an empty one means that nothing was seen.
    bool recorded = false;
    /// The op's results are views of its first argument.
    bool isView = false;
    /// It is a compiled region, or stands for other code that is no op of PyTorch's.
    bool isRegion = false;
    /// An op of a region's graph. Its types are those that the compiler foresaw, whose precision a kernel may not keep
    /// to.
    bool isForeseen = false;
    /// It involves tensors of a kind that the engine has no values for, such as complex or sparse ones.
    bool isExotic = false;
    /// For an op that the engine lacks: the names of its last arguments, which are keyword-only.
    std::vector<Symbol> keywords;
    /// Applied before the instruction. Parameters are reloaded at each step, so rounding does not build up.
    std::vector<ObservedValues> reloads;
    /// Of each tensor among the operands, beforehand. -1 for an inference tensor.
    std::vector<std::int64_t> versions;
    /// The tensors that the op wrote to, as it left them.
    std::vector<ObservedValues> written;
    std::vector<ObservedNode> nodes;
    std::shared_ptr<const ObservedError> error;
    std::shared_ptr<const ObservedBackward> backward;

    /// An op that writes gives back its arguments.
    bool hasFreshResults() const { return written.empty() || isRegion; }
};

} // namespace retrograde
