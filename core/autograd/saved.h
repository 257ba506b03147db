#pragma once

#include "core/autograd/runtime.h"

namespace retrograde {

/// Stands in for a tensor that a checkpoint did not keep.
class Placeholder {
public:
    virtual ~Placeholder() = default;
    virtual Tensor recompute() = 0;
};

class SaveInterceptor {
public:
    virtual ~SaveInterceptor() = default;
    /// Null to have the tensor kept after all, without a version check.
    virtual std::shared_ptr<Placeholder> intercept(const Tensor& tensor, SlotId slot) = 0;
};

/// A tensor that a node keeps for backward.
///
/// Note [Versions]: every in-place op bumps the counter of the tensor it writes, and all views and
/// detached aliases share that counter. A slot remembers the count and refuses to unpack if it has
/// moved, even when the write was to other elements.
class SavedSlot {
public:
    SavedSlot() = default;
    /// An output of `owner` is kept without its history, which would otherwise own the node that owns it.
    /// With no owner (a checkpoint's input) the slot enters the trace only if it fails.
    SavedSlot(const Tensor& tensor, const Node* owner, Symbol name, bool isOutput);

    bool isEmpty() const { return runtime_ == nullptr; }
    /// Undefined for an empty slot.
    Tensor unpack() const;
    void release(CallId by);

private:
    Tensor rebuild(const StoragePtr& storage, InternedLayout layout, CounterId counter, TensorId source) const;
    void check() const;
    void complain(FaultKind kind, std::string message) const;

    Runtime* runtime_ = nullptr;
    SlotRecord record_;
    SlotId id_;
    bool released_ = false;
    bool wasLeaf_ = false;
    /// An input is kept as the very tensor, so a later `detach_` or `.data =` reaches it.
    Tensor original_;
    StoragePtr storage_;
    InternedLayout layout_;
    /// The history to give back, when the original is not kept.
    Edge history_;
    /// For an output: its node when it was saved, which is the owner unless it was written through a view.
    NodeId outputNode_;
    std::shared_ptr<Placeholder> placeholder_;
};

} // namespace retrograde
