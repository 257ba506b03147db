#pragma once

// What passes between the engine and the user's code: exceptions, hooks, Functions, backward calls.

#include "core/autograd/tensor.h"
#include "core/trace/records.h"

#include <functional>
#include <optional>

namespace retrograde {

/// An exception that the model would see under PyTorch. Its details are the trace's Failure.
class ModelError : public std::runtime_error {
public:
    ModelError(FailureId failure, Symbol exception, const std::string& message)
        : std::runtime_error(message), failure(failure), exception(exception) {}

    FailureId failure;
    /// The Python exception class.
    Symbol exception;
};

/// What the user's code returned.
struct Returned {
    /// One for each item of the returned tuple; undefined where it is not a tensor.
    Tensors tensors;
    /// The `return` statement.
    StackId at;
};

/// Returns replacements for the gradients that it is given, or nothing to leave them as they are.
using Hook = std::function<Returned(const Tensors&)>;
using HookHandle = Id<struct HookTag>;

struct CustomFunction {
    /// The class; its node is called this with "Backward" appended.
    Symbol name;
    /// Runs with grad mode off. It is told which arguments need a gradient.
    std::function<Returned(const std::vector<bool>& needsInputGrad)> forward;
    /// Gets a gradient for each result of forward, and returns one for each argument. The node owns it.
    std::function<Returned(const Tensors& gradients)> backward;
};

/// Asked once for each node, as it becomes ready. Of the ready nodes, the one with the highest answer runs first.
using NodePriority = std::function<std::uint64_t(NodeId)>;

struct BackwardRequest {
    std::vector<Tensor> roots;
    /// Empty, or one for each root, undefined where it is implicit.
    std::vector<Tensor> seeds;
    /// For `backward`, empty means every leaf.
    std::vector<Tensor> inputs;
    /// Defaults to `createGraph`.
    std::optional<bool> retainGraph;
    bool createGraph = false;
    // These are for `grad` only.
    bool allowUnused = false;
    bool materializeGrads = false;
    bool isGradsBatched = false;
    /// Takes the place of the CPU's order.
    NodePriority priority;
};

} // namespace retrograde
