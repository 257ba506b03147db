#include "core/analysis/partition/joint_graph.h"

#include "core/analysis/findings/wording.h"
#include "core/analysis/partition/functionalize.h"
#include "core/analysis/partition/op_class.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

namespace retrograde::partition {
namespace {

/// Calls `visit` on each id that the graph's results hold.
template <class Visit>
void forEachResult(JointGraph& graph, const Visit& visit) {
    std::for_each(graph.roots.begin(), graph.roots.end(), visit);
    std::for_each(graph.seeds.begin(), graph.seeds.end(), visit);
    for (GradientOutput& gradient : graph.gradients) {
        visit(gradient.node);
    }
}

void removeDeadNodes(JointGraph& graph) {
    std::vector<bool> isLive(graph.nodes.size());
    const auto keep = [&](JointId node) { isLive[node.index] = true; };
    forEachResult(graph, keep);
    for (std::size_t i = graph.nodes.size(); i-- > 0;) {
        for (const JointArgument& argument :
             isLive[i] ? std::span(graph.nodes[JointId(i)].arguments) : std::span<JointArgument>()) {
            argument.forEachTensor(keep);
        }
    }
    std::vector<JointId> renumbered(graph.nodes.size());
    const auto renumber = [&](JointId node) { return renumbered[node.index]; };
    Table<JointId, JointNode> kept;
    kept.reserve(std::count(isLive.begin(), isLive.end(), true));
    for (std::size_t i = 0; i < isLive.size(); ++i) {
        if (isLive[i]) {
            renumbered[i] = kept.add(std::move(graph.nodes[JointId(i)]));
            kept.back().owner = renumber(kept.back().owner);
            for (JointArgument& argument : kept.back().arguments) {
                if (argument.isTensor() || argument.isTensorList()) {
                    argument = argument.map<JointId>(renumber);
                }
            }
        }
    }
    graph.nodes = std::move(kept);
    forEachResult(graph, [&](JointId& node) { node = renumber(node); });
}

void link(JointGraph& graph) {
    for (JointNode& node : graph.nodes) {
        const JointId id = graph.nodes.idOf(node);
        for (const JointArgument& argument : node.arguments) {
            argument.forEachTensor([&](JointId input) {
                if (JointIds& users = graph.nodes[input].users; users.empty() || users.back() != id) {
                    users.push_back(id);
                    node.inputs.push_back(input);
                }
            });
        }
    }
}

void assignSides(JointGraph& graph) {
    const auto anyOn = [&](const JointIds& nodes, Side side) {
        return std::any_of(nodes.begin(), nodes.end(), [&](JointId node) { return graph.nodes[node].side == side; });
    };
    for (const JointId root : graph.roots) {
        graph.nodes[root].side = Side::Forward;
    }
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
        node->side = anyOn(node->users, Side::Forward) ? Side::Forward : node->side;
    }
    for (JointNode& node : graph.nodes) {
        node.side = node.kind == JointKind::Seed || anyOn(node.inputs, Side::Backward) ? Side::Backward : node.side;
    }
}

/// Leaves out what was made before forward began, such as the state of an optimizer.
void trimEagerStorages(JointGraph& graph) {
    const Trace& trace = *graph.trace;
    EventId start = trace.calls[graph.call].start;
    for (const JointNode& node : graph.nodes) {
        start = node.source ? std::min(start, trace.ops[node.source].start) : start;
    }
    std::erase_if(graph.eagerStorages, [&](StorageId storage) { return trace.storages[storage].born < start; });
}

/// The name that the user knows for the tensor that covers an input's storage.
std::string inputName(const Trace& trace, const JointNode& node) {
    const TensorRecord& first = trace.tensors[node.tensor];
    for (const TensorId alias : trace.aliasesOf(first.storage)) {
        if (!trace.tensors[alias].name.empty()) {
            return trace.tensors[alias].name.str();
        }
    }
    return "input";
}

void assignNames(JointGraph& graph) {
    std::unordered_map<std::string, std::size_t> uses;
    const auto unique = [&](const std::string& stem) {
        std::string name = stem;
        for (std::size_t& count = uses[stem]; count++ > 0;) {
            name = fmt::format("{}_{}", stem, count - 1);
            if (uses.try_emplace(name, 1).second) {
                break;
            }
        }
        return name;
    };
    for (JointNode& node : graph.nodes) {
        if (node.kind == JointKind::Element) {
            const JointNode& tuple = graph.nodes[node.inputs[0]];
            node.op = fmt::format("{}[{}]", tuple.op, node.element);
            node.name = unique(fmt::format("{}.{}", tuple.name, node.element));
        } else if (node.kind == JointKind::Input) {
            node.op = "input";
            node.name = unique(inputName(*graph.trace, node));
        } else {
            node.op = node.kind == JointKind::Seed ? "seed" : functionalName(node.overload);
            node.name = unique(node.op);
        }
    }
}

CallId requireCall(const Trace& trace, CallId call) {
    const std::vector<CallId> calls = outermostCalls(trace);
    if (calls.empty()) {
        throw Unsupported(trace.fatalFailure()
                              ? "The run fails before any backward call, so there is nothing to partition."
                              : "The run makes no backward call, so there is nothing to partition.");
    }
    call = call ? call : calls.back();
    if (!trace.calls[call].end) {
        throw Unsupported(fmt::format("The backward call at {} fails, and only one that works can be partitioned.",
                                      locationText(trace, trace.calls[call].stack)));
    }
    return call;
}

} // namespace

JointId JointGraph::find(std::string_view name) const {
    const auto found =
        std::find_if(nodes.begin(), nodes.end(), [&](const JointNode& node) { return node.name == name; });
    return found == nodes.end() ? JointId() : nodes.idOf(*found);
}

std::vector<CallId> outermostCalls(const Trace& trace) {
    std::vector<CallId> calls;
    for (const CallRecord& call : trace.calls) {
        if (!call.outer) {
            calls.push_back(trace.calls.idOf(call));
        }
    }
    return calls;
}

JointGraphPtr buildJointGraph(const TracePtr& trace, CallId call) {
    auto graph = std::make_shared<JointGraph>();
    graph->trace = trace;
    graph->call = requireCall(*trace, call);
    functionalize(*graph);
    removeDeadNodes(*graph);
    trimEagerStorages(*graph);
    link(*graph);
    assignSides(*graph);
    assignNames(*graph);
    for (JointNode& node : graph->nodes) {
        node.cost = costOf(*graph, node);
    }
    return graph;
}

} // namespace retrograde::partition
