#pragma once

// The live objects behind Tensor handles. Only the autograd layer and the engine see them.

#include "core/autograd/calls.h"

#include <boost/intrusive/list.hpp>

#include <memory>
#include <span>

namespace retrograde {

/// Keeps an object in a list of the living, which it leaves as it dies.
using Listed = boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;
template <class Object>
using Living = boost::intrusive::list<Object, boost::intrusive::constant_time_size<false>>;

/// A layout in the trace's table, at an address that stays valid for the whole run.
struct InternedLayout {
    const Layout* layout = nullptr;
    LayoutId id;

    const Layout& operator*() const { return *layout; }
    const Layout* operator->() const { return layout; }
};

struct Storage final : Counted, Listed {
    using Counted::Counted;
    ~Storage() override;

    /// It may be viewed as complex numbers and as their parts.
    std::int64_t elementsOf(DType dtype) const { return heldBytes / heldSize(dtype); }

    StorageId id;
    /// Every kind of non-finite value that it has held; zero spares its views a scan.
    std::uint8_t nonFinite = kFinite;
    std::int64_t heldBytes = 0;
    /// Null for a shape alone.
    BufferPtr buffer;
};
using StoragePtr = boost::intrusive_ptr<Storage>;

struct Node;
using NodePtr = boost::intrusive_ptr<Node>;

struct Edge {
    NodePtr node;
    std::uint32_t port = 0;
};

struct HookEntry {
    HookHandle handle;
    HookKind kind = HookKind::Tensor;
    std::uint32_t port = 0;
    std::shared_ptr<Hook> hook;
};

/// A tensor that called `retain_grad`; by id, so that its node does not keep it alive.
struct Retained {
    TensorId tensor;
    std::uint32_t port = 0;
};

/// What few nodes have.
struct Watchers {
    std::vector<HookEntry> hooks;
    std::vector<Retained> retained;
};

struct Node : Counted {
    Node(Runtime& owner, Symbol name, NodeKind kind);
    ~Node() override;

    /// Gives a gradient for each edge. `gradients` has one entry for each port.
    virtual Tensors apply(Tensors& gradients) = 0;
    /// Frees what it saved.
    virtual void release(CallId /*by*/) {}
    /// Drops every reference that it holds, to break cycles when the run is over.
    virtual void clear();

    Watchers& watch() { return *(watchers ? watchers : watchers = std::make_unique<Watchers>()); }
    std::span<const HookEntry> hooks() const { return watchers ? watchers->hooks : std::span<const HookEntry>(); }

    /// Ids count up in creation order, so they are PyTorch's sequence numbers too.
    NodeId id;
    absl::InlinedVector<Edge, 2> edges;
    /// The layout of the forward output whose gradient arrives at each port.
    absl::InlinedVector<const Layout*, 2> ports;
    /// Null if it has none.
    std::unique_ptr<Watchers> watchers;
    /// Its place in the plan of the innermost backward call that reaches it.
    CallId plannedBy;
    std::uint32_t planIndex = 0;
};

/// How a view came about, which decides whether it may be written or rebuilt.
enum class ViewOrigin : std::uint8_t { Default, MultiOutput, NoGrad, Inference, CustomFunction };

struct Variable final : Counted, Listed {
    using Counted::Counted;
    ~Variable() override;

    bool requiresGradient() const { return requiresGrad || gradFn.node || (base && base.requiresGrad()); }
    Array array() const { return {*layout, storage->buffer}; }

    TensorId id;
    CounterId counter;
    InternedLayout layout;
    StoragePtr storage;
    /// For a view this may be stale; read it through gradFnOf.
    Edge gradFn;
    Tensor grad;
    /// The leaf's AccumulateGrad, which the graph owns.
    Node* accumulator = nullptr;
    /// For a leaf that came back from a pack hook: the original's AccumulateGrad.
    NodePtr borrowedAccumulator;
    /// A leaf's hooks; those of other tensors live on their nodes.
    std::vector<HookEntry> hooks;

    Tensor base;
    /// The version at which a view's gradFn was made.
    std::uint32_t gradFnVersion = 0;
    ViewOrigin viewOrigin = ViewOrigin::Default;

    Register reg;
    bool requiresGrad = false;
    bool retainsGrad = false;
    bool isInference = false;
    bool isWrappedNumber = false;
};

} // namespace retrograde
