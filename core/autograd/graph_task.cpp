#include "core/autograd/graph_task.h"

#include "core/autograd/node_run.h"
#include "core/autograd/nodes.h"
#include "core/tensor/huge_pages.h"

#include <algorithm>

namespace retrograde {
namespace {

/// PyTorch adds in place when nothing else can see the first gradient. Only the version shows that,
/// so the sum is a fresh tensor here, and each gradient keeps its own value in the trace.
Tensor addGradients(Runtime& runtime, const Tensor& first, const Tensor& second) {
    const Variable& held = *first.variable();
    const bool inPlace =
        !runtime.context.gradMode && held.references == 1 && held.storage->references == 1 && first.layout().isDense();
    Tensor sum = call("add.Tensor", {first, second});
    if (inPlace) {
        runtime.setFirstVersion(sum, runtime.version(held.counter) + 1);
    }
    return sum;
}

} // namespace

GraphTask::GraphTask(Runtime& runtime, const std::vector<Edge>& roots, const std::vector<Edge>& inputs, bool capture,
                     bool retainGraph)
    : runtime_(runtime), call_(runtime.context.call), roots_(roots), inputs_(inputs), capture_(capture),
      retainGraph_(retainGraph), results_(capture ? inputs.size() : 0) {
    discover();
    if (!inputs_.empty()) {
        for (Entry& entry : entries_) {
            entry.needed = false;
        }
        for (std::size_t i = 0; i < inputs_.size(); ++i) {
            if (Entry* entry = find(inputs_[i].node)) {
                entry->captured = capture_;
                entry->needed = !capture_;
                captures_.emplace(entry, i);
            }
        }
        markPaths([](Entry& entry, const Entry& next) { entry.needed = entry.needed || next.needed || next.captured; });
    }
    if (const NodeId first = runtime.options.runFirst; first && first < runtime.trace().nodes.nextId()) {
        if (Entry* entry = find(runtime.node(first))) {
            entry->urgent = true;
            markPaths([](Entry& entry, const Entry& next) { entry.urgent = entry.urgent || next.urgent; });
        }
    }
    recordPlan();
}

GraphTask::~GraphTask() {
    for (const Entry& entry : entries_) {
        entry.node->plannedBy = {};
    }
    for (const auto& [node, call, index] : displaced_) {
        node->plannedBy = call;
        node->planIndex = index;
    }
}

GraphTask::Entry* GraphTask::find(const NodePtr& node) {
    return node && node->plannedBy == call_ ? &entries_[node->planIndex] : nullptr;
}

GraphTask::Entry& GraphTask::enter(const NodePtr& node) {
    if (Entry* known = find(node)) {
        return *known;
    }
    Entry& entry = entries_.emplace_back();
    entry.node = node;
    entry.gradients.resize(node->ports.size());
    if (node->plannedBy) {
        displaced_.push_back({node.get(), node->plannedBy, node->planIndex});
    }
    node->plannedBy = call_;
    node->planIndex = static_cast<std::uint32_t>(entries_.size() - 1);
    return entry;
}

void GraphTask::discover() {
    // Growing copies every entry. The graph is seldom much older than the previous call.
    const Trace& trace = runtime_.trace();
    const EventId since = call_.index > 0 ? trace.calls[CallId(call_.index - 1)].start : EventId(0);
    const auto firstNew = std::partition_point(trace.nodes.begin(), trace.nodes.end(),
                                               [&](const NodeRecord& node) { return node.born < since; });
    entries_.reserve(static_cast<std::size_t>(trace.nodes.end() - firstNew));
    preferHugePages(entries_.data(), entries_.capacity() * sizeof(Entry));
    for (const Edge& root : roots_) {
        if (root.node) {
            ++enter(root.node).waitingFor;
        }
    }
    for (std::size_t next = 0; next < entries_.size(); ++next) {
        const Node& node = *entries_[next].node;
        for (const Edge& edge : node.edges) {
            if (edge.node) {
                ++enter(edge.node).waitingFor;
            }
        }
    }
}

/// Spreads a mark from the nodes that have it to every node with a path to one: `inherit(entry, next)` is called for
/// each edge, once `next` has its final mark.
template <class Inherit>
void GraphTask::markPaths(Inherit inherit) {
    std::vector<std::uint32_t> waiting;
    waiting.reserve(entries_.size());
    for (const Entry& entry : entries_) {
        waiting.push_back(entry.waitingFor);
    }
    std::vector<std::uint32_t> order;
    const auto arrive = [&](const Edge& edge) {
        if (edge.node && --waiting[edge.node->planIndex] == 0) {
            order.push_back(edge.node->planIndex);
        }
    };
    std::for_each(roots_.begin(), roots_.end(), arrive);
    for (std::size_t next = 0; next < order.size(); ++next) {
        const auto& edges = entries_[order[next]].node->edges;
        std::for_each(edges.begin(), edges.end(), arrive);
    }
    for (auto index = order.rbegin(); index != order.rend(); ++index) {
        Entry& entry = entries_[*index];
        for (const Edge& edge : entry.node->edges) {
            if (const Entry* next = find(edge.node)) {
                inherit(entry, *next);
            }
        }
    }
}

void GraphTask::recordPlan() {
    std::vector<std::pair<NodeId, std::uint32_t>> byNode;
    byNode.reserve(entries_.size());
    // Discovery runs from new nodes to old ones, so this order is nearly sorted.
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
        if (entry->needed || entry->captured) {
            byNode.emplace_back(entry->node->id, entry->node->planIndex);
        }
    }
    std::sort(byNode.begin(), byNode.end());
    std::vector<PlannedNode>& plan = runtime_.trace().calls[call_].plan;
    plan.reserve(byNode.size());
    for (const auto& [node, index] : byNode) {
        entries_[index].planned = static_cast<std::uint32_t>(plan.size());
        plan.push_back({node, entries_[index].waitingFor});
    }
    runtime_.countTraceBytes(plan.size() * sizeof(PlannedNode));
}

bool GraphTask::isWanted(const Edge& edge) {
    const Entry* entry = find(edge.node);
    return entry != nullptr && (entry->needed || entry->captured);
}

void GraphTask::makeReady(Entry& entry) {
    const NodeId id = entry.node->id;
    const bool accumulates = runtime_.trace().nodes[id].kind == NodeKind::AccumulateGrad;
    const std::uint64_t usual = accumulates ? UINT64_MAX : (std::uint64_t{entry.urgent} << 32) | id.index;
    ready_.push_back({priority_ ? priority_(id) : usual, entry.node->planIndex});
    std::push_heap(ready_.begin(), ready_.end());
    runtime_.trace().calls[call_].plan[entry.planned].ready = runtime_.tick();
}

void GraphTask::deliver(const Edge& edge, Tensor gradient) {
    if (!isWanted(edge)) {
        return;
    }
    Entry& entry = *find(edge.node);
    if (gradient) {
        Tensor& sum = entry.gradients[edge.port];
        sum = sum ? addGradients(runtime_, sum, gradient) : std::move(gradient);
    }
    if (--entry.waitingFor == 0) {
        makeReady(entry);
    }
}

Tensors GraphTask::run(Tensors& seeds, NodePriority priority) {
    priority_ = std::move(priority);
    for (std::size_t i = 0; i < roots_.size(); ++i) {
        if (roots_[i].node) {
            deliver(roots_[i], fitGradient(runtime_, seeds[i], roots_[i], i, {}));
        }
    }
    while (!ready_.empty()) {
        std::pop_heap(ready_.begin(), ready_.end());
        Entry& entry = entries_[ready_.back().entry];
        ready_.pop_back();
        evaluate(entry);
    }
    return std::move(results_);
}

void GraphTask::evaluate(Entry& entry) {
    Node& node = *entry.node;
    const Scoped current(runtime_.context.node, node.id);
    runtime_.countWork();
    if (!entry.needed) {
        runTensorHooks(node, entry.gradients);
    }
    if (entry.captured) {
        for (auto [capture, end] = captures_.equal_range(&entry); capture != end; ++capture) {
            results_[capture->second] = entry.gradients[inputs_[capture->second].port];
        }
    }
    if (!entry.needed) {
        return;
    }
    absl::InlinedVector<bool, 16> wanted;
    for (const Edge& edge : node.edges) {
        wanted.push_back(isWanted(edge));
    }
    const Scoped wanting(runtime_.context.wanted, std::span<const bool>(wanted));
    Tensors results;
    try {
        results = runNode(entry);
    } catch (const ModelError& error) {
        if (!runtime_.options.keepGoing) {
            throw;
        }
        runtime_.trace().failures[error.failure].outcome = Outcome::Skipped;
        for (const Edge& edge : node.edges) {
            results.push_back(edge.node ? zerosLike(*edge.node->ports[edge.port]) : Tensor());
        }
    }
    if (!retainGraph_) {
        node.release(call_);
    }
    const Scoped summing(runtime_.context.run, runtime_.trace().calls[call_].plan[entry.planned].run);
    for (std::size_t i = 0; i < results.size(); ++i) {
        deliver(node.edges[i], std::move(results[i]));
    }
}

Tensors GraphTask::runNode(Entry& entry) {
    Node& node = *entry.node;
    Tensors gradients = std::move(entry.gradients);
    entry.gradients.clear();
    runTensorHooks(node, gradients);
    runtime_.trace().calls[call_].plan[entry.planned].run = runtime_.trace().runs.nextId();
    return applyNode(node, gradients);
}

} // namespace retrograde
