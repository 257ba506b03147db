#pragma once

// The nodes that autograd makes for itself.

#include "core/autograd/runtime.h"

namespace retrograde {

/// Adds a gradient to a leaf's `.grad`.
struct AccumulateGrad final : Node {
    explicit AccumulateGrad(Tensor tensor);
    ~AccumulateGrad() override;
    Tensors apply(Tensors& gradients) override;

    Tensor leaf;
};

/// The history of a base after a write through one of its views; see Note [Rebasing].
struct CopySlices final : Node {
    CopySlices(const Tensor& view, NodePtr inPlaceNode);
    Tensors apply(Tensors& gradients) override;
    void release(CallId by) override;
    void clear() override;

    const Layout& baseLayout;
    const Layout& viewLayout;
    NodePtr wrapped;
    bool released = false;
};

/// The rebuilt history of a view whose memory was written.
struct AsStridedNode final : Node {
    static inline const Symbol kName{"AsStridedBackward0"};

    explicit AsStridedNode(const Tensor& view);
    Tensors apply(Tensors& gradients) override;

    const Layout& baseLayout;
    const Layout& viewLayout;
};

Tensor zerosLike(const Layout& layout);

} // namespace retrograde
