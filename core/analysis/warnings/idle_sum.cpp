// A sum of losses that no backward call goes through, as in a validation loop with grad mode on.

#include "core/analysis/findings/story.h"
#include "core/analysis/warnings/warnings.h"

#include <algorithm>
#include <set>

namespace retrograde {
namespace {

constexpr std::size_t kMostTerms = 10;

class IdleSumFinder {
public:
    explicit IdleSumFinder(const Trace& trace) : trace_(trace), graphs_(trace.nodes.size()) {}

    std::vector<Finding> find() {
        std::set<StackId> settled;
        for (const RunRecord& run : trace_.runs) {
            settled.insert(trace_.nodes[run.node].stack);
        }
        std::vector<Finding> findings;
        for (const NodeRecord& node : trace_.nodes) {
            const NodeId id = trace_.nodes.idOf(node);
            describe(id);
            if (graphs_[id.index].terms == kMostTerms && settled.insert(node.stack).second) {
                findings.push_back(explain(id));
            }
        }
        return findings;
    }

private:
    /// What lies behind a node.
    struct Graph {
        NodeId oldestOp;
        TensorId oldestLeaf;
        /// How many separate passes through one model it sums.
        std::size_t terms = 0;
    };

    void describe(NodeId id) {
        const NodeRecord& node = trace_.nodes[id];
        Graph& graph = graphs_[id.index];
        if (node.kind == NodeKind::AccumulateGrad) {
            return;
        }
        graph.oldestOp = id;
        const auto edges = trace_.edgesOf(id);
        for (const EdgeRecord& edge : edges) {
            if (edge.node && trace_.nodes[edge.node].kind == NodeKind::AccumulateGrad) {
                graph.oldestLeaf = std::min(graph.oldestLeaf, trace_.nodes[edge.node].tensor);
            } else if (edge.node) {
                graph.oldestOp = std::min(graph.oldestOp, graphs_[edge.node.index].oldestOp);
                graph.oldestLeaf = std::min(graph.oldestLeaf, graphs_[edge.node.index].oldestLeaf);
            }
        }
        if (node.name.str() == "AddBackward0" && edges.size() == 2 && edges[0].node && edges[1].node) {
            const auto [sum, term] = std::minmax(edges[0].node, edges[1].node);
            const NodeId first = graphs_[term.index].oldestOp;
            const bool isOwnPass = first && first > sum && trace_.runsOf(first).empty() && graph.oldestLeaf &&
                                   node.tensor && trace_.layoutOf(node.tensor).sizes.empty() &&
                                   graphs_[term.index].oldestLeaf == graphs_[sum.index].oldestLeaf;
            const bool continues = trace_.nodes[sum].stack == node.stack;
            if (isOwnPass) {
                graph.terms = continues ? graphs_[sum.index].terms + 1 : 1;
            }
        }
    }

    Finding explain(NodeId id) const {
        const NodeRecord& node = trace_.nodes[id];
        Story story(trace_);
        story.say("{} at {} keeps the graph of every pass alive, and no backward call uses them",
                  codeOr(trace_, node.stack, makerName(trace_, id)), describePlace(trace_, node.stack));
        story.blameNode("each pass's graph is joined to the last here", id);
        story.note("only backward frees saved tensors, so the activations of every pass stay in memory. An "
                   "evaluation loop belongs under `torch.no_grad()`");
        story.finding.tensor = node.tensor;
        story.finding.step = trace_.stepOf(node.born);
        return story.finish(evidence::GraphLeak{.join = node.op});
    }

    const Trace& trace_;
    /// By node.
    std::vector<Graph> graphs_;
};

} // namespace

std::vector<Finding> findIdleSums(const Trace& trace) {
    // A run that failed, or that has no backward call, may have been about to use its sum.
    if (!trace.failures.empty() || trace.calls.empty()) {
        return {};
    }
    return IdleSumFinder(trace).find();
}

} // namespace retrograde
