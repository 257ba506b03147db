#pragma once

// The live objects behind Tensor handles. Only the autograd layer and the engine see them.

#include "core/autograd/calls.h"

#include <memory>

namespace retrograde {

class Runtime;

/// Reference-counted on one thread. Objects that die together are destroyed by a loop, so that a
/// chain of any length overflows no stack.
struct Counted {
    explicit Counted(Runtime& owner) : runtime(owner) {}
    virtual ~Counted() = default;
    Counted(const Counted&) = delete;
    Counted& operator=(const Counted&) = delete;

    Runtime& runtime;
    std::uint32_t references = 0;
};

void bury(Counted* object);

inline void intrusive_ptr_add_ref(Counted* object) {
    ++object->references;
}
inline void intrusive_ptr_release(Counted* object) {
    if (--object->references == 0) {
        bury(object);
    }
}

/// A layout in the trace's table, at an address that stays valid for the whole run.
struct InternedLayout {
    const Layout* layout = nullptr;
    LayoutId id;

    const Layout& operator*() const { return *layout; }
    const Layout* operator->() const { return layout; }
};

struct Storage final : Counted {
    using Counted::Counted;
    ~Storage() override;

    StorageId id;
    /// Every kind of non-finite value that it has held; zero spares its views a scan.
    std::uint8_t nonFinite = kFinite;
    std::int64_t elements = 0;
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

struct Node : Counted {
    Node(Runtime& owner, Symbol name, NodeKind kind);
    ~Node() override;

    /// Gives a gradient for each edge. `gradients` has one entry for each port.
    virtual Tensors apply(Tensors& gradients) = 0;
    /// Frees what it saved.
    virtual void release(CallId /*by*/) {}
    /// Drops every reference that it holds, to break cycles when the run is over.
    virtual void clear();

    /// Ids count up in creation order, so they are PyTorch's sequence numbers too.
    NodeId id;
    boost::container::small_vector<Edge, 2> edges;
    /// The layout of the forward output whose gradient arrives at each port.
    boost::container::small_vector<const Layout*, 1> ports;
    /// While it runs: the edges whose gradients the backward call has a use for.
    boost::container::small_vector<bool, 8> wanted;
    std::vector<HookEntry> hooks;
    std::vector<Retained> retained;
    /// Its place in the plan of the innermost backward call that reaches it.
    CallId plannedBy;
    std::uint32_t planIndex = 0;
};

/// How a view came about, which decides whether it may be written or rebuilt.
enum class ViewOrigin : std::uint8_t { Default, MultiOutput, NoGrad, Inference, CustomFunction };

struct Variable final : Counted {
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
