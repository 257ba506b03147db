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

    bool isEmpty() const { return !id_ && !rare_; }
    /// Undefined for an empty slot.
    Tensor unpack(Runtime& runtime) const;
    void release(Runtime& runtime, CallId by);
    SlotId id() const { return id_; }

private:
    /// What most slots do without. A long run holds millions of them.
    struct Rare {
        /// Of a slot with no owner.
        SlotRecord record;
        /// The history to give back to a tensor that a hook took.
        NodePtr history;
        /// For an output that was written through a view: its node when it was saved.
        NodeId outputNode;
        std::shared_ptr<Placeholder> placeholder;
    };

    Rare& rare() { return *(rare_ ? rare_ : rare_ = std::make_unique<Rare>()); }
    const SlotRecord& record(Runtime& runtime) const { return id_ ? runtime.trace().slots[id_] : rare_->record; }
    /// Undefined unless the very tensor is kept.
    Tensor original() const;
    Tensor rebuild(Runtime& runtime) const;
    void check(Runtime& runtime) const;
    void complain(Runtime& runtime, FaultKind kind, std::string message) const;

    /// An input is kept as the very Variable, so a later `detach_` or `.data =` reaches it. Anything else is kept as
    /// its Storage, with a layout.
    boost::intrusive_ptr<Counted> held_;
    std::unique_ptr<Rare> rare_;
    LayoutId layout_;
    SlotId id_;
    /// Of the history to give back.
    std::uint32_t port_ = 0;
    bool released_ = false;
    bool wasLeaf_ = false;
};

} // namespace retrograde
