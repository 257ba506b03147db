#pragma once

#include "core/autograd/runtime.h"

namespace retrograde {

/// The scheduler of one backward call.
///
/// Note [Backward order]: a node is ready once every node with an edge to it has run. Of the ready
/// nodes, AccumulateGrad goes first, and then the one made last. Each device has a thread that
/// goes by this rule, so with several there is no single order, and the caller may give one.
class GraphTask {
public:
    /// With `inputs`, only the nodes on a path to one of them run. With `capture`, the inputs'
    /// gradients are returned and not accumulated. An empty edge is skipped.
    GraphTask(Runtime& runtime, const std::vector<Edge>& roots, const std::vector<Edge>& inputs, bool capture,
              bool retainGraph);
    ~GraphTask();
    GraphTask(const GraphTask&) = delete;
    GraphTask& operator=(const GraphTask&) = delete;

    /// Takes a seed for each root. With `capture`, gives a gradient for each input.
    Tensors run(Tensors& seeds, NodePriority priority);

private:
    struct Entry {
        NodePtr node;
        /// The gradients that have arrived, by port.
        Tensors gradients;
        std::uint32_t waitingFor = 0;
        /// Its place in CallRecord::plan.
        std::uint32_t planned : 29 = 0;
        bool needed : 1 = true;
        bool captured : 1 = false;
        bool urgent : 1 = false;
    };
    /// A node's place in the plan of an enclosing call, to put back.
    struct Displaced {
        Node* node;
        CallId call;
        std::uint32_t index;
    };
    struct Ready {
        std::uint64_t priority;
        std::uint32_t entry;
        bool operator<(const Ready& other) const { return priority < other.priority; }
    };

    Entry* find(const NodePtr& node);
    Entry& enter(const NodePtr& node);
    void discover();
    template <class Inherit>
    void markPaths(Inherit inherit);
    void recordPlan();
    bool isWanted(const Edge& edge);

    void makeReady(Entry& entry);
    void deliver(const Edge& edge, Tensor gradient);
    void evaluate(Entry& entry);
    Tensors runNode(Entry& entry);

    Runtime& runtime_;
    CallId call_;
    const std::vector<Edge>& roots_;
    const std::vector<Edge>& inputs_;
    bool capture_;
    bool retainGraph_;
    NodePriority priority_;
    std::vector<Entry> entries_;
    std::vector<Displaced> displaced_;
    std::vector<Ready> ready_;
    /// By entry, the positions among the inputs that it serves.
    std::unordered_multimap<const Entry*, std::size_t> captures_;
    Tensors results_;
};

} // namespace retrograde
