#pragma once

// How tensors attach to the graph.
//
// Note [Rebasing]: a view shares its base's history. A write through a view gives the base a
// CopySlices node, which routes the written part of the gradient through the in-place op's own node.
// Any write also makes every view's node stale; the next use rebuilds it as an AsStridedBackward0
// on the base's new history.

#include "core/autograd/runtime.h"

namespace retrograde {

/// A tensor's `grad_fn`, rebuilt first if it is a stale view's. Fails if that view may not be rebuilt.
const Edge& gradFnOf(const Tensor& tensor);
/// The name that gradFnOf would give, without rebuilding anything. Empty for none.
Symbol gradFnName(const Tensor& tensor);
/// Where a tensor's gradient goes: its `grad_fn`, a leaf's AccumulateGrad, or nowhere.
Edge gradientEdge(const Tensor& tensor);

/// Makes `tensor` the output of `edge`, with no regard for views.
void setHistory(const Tensor& tensor, Edge edge);
/// The same after an in-place op; see Note [Rebasing].
void rebaseHistory(const Tensor& tensor, Edge edge);
/// Adds a port for `output` to a node.
Edge addOutput(const NodePtr& node, const Tensor& output);

/// Fails if autograd forbids a recorded write to `tensor`. False if it does and the run keeps going.
bool checkInPlace(const Tensor& tensor);

/// The part of that check that protects leaves and their views.
bool checkNotLeaf(const Tensor& tensor);

/// A view of `source` that autograd tracks as one, with no node yet.
Tensor makeView(const Tensor& source, const Layout& layout, bool isOneOfSeveral);

void detachInPlace(const Tensor& tensor);
void retainGrad(const Tensor& tensor);

/// Where the first write was made that a view's node has not seen. None if there is none.
StackId firstWriteSinceGradFn(const Variable& view);

} // namespace retrograde
