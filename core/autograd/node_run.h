#pragma once

// One execution of a node: its hooks, its derivative and the checks on what it returns.

#include "core/autograd/runtime.h"

namespace retrograde {

/// The hooks on the node's output tensors, then `retain_grad`. They come before the node starts.
void runTensorHooks(Node& node, Tensors& gradients);

/// Runs and records a node, and gives a gradient for each of its edges.
Tensors applyNode(Node& node, Tensors& gradients);

/// Note [Fitting gradients]: a gradient whose shape the input broadcasts to is summed down to the
/// input's, and converted to its type; derivatives leave both to this one place. Any other shape
/// fails, blaming `returnedAt`.
Tensor fitGradient(Runtime& runtime, Tensor gradient, const Edge& edge, std::size_t position, StackId returnedAt);

} // namespace retrograde
