#include "core/analysis/partition/joint_graph.h"

#include "core/analysis/findings/regions.h"
#include "core/analysis/findings/wording.h"
#include "core/analysis/partition/functionalize.h"
#include "core/analysis/partition/op_class.h"
#include "core/engine/compiled/eager_twin.h"

#include <absl/container/flat_hash_map.h>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>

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
    std::size_t kept = 0;
    for (std::size_t i = 0; i < isLive.size(); ++i) {
        if (!isLive[i]) {
            continue;
        }
        renumbered[i] = JointId(kept++);
        JointNode& node = graph.nodes[renumbered[i]];
        if (renumbered[i].index != i) {
            node = std::move(graph.nodes[JointId(i)]);
        }
        node.owner = renumber(node.owner);
        for (JointArgument& argument : node.arguments) {
            if (argument.isTensor() || argument.isTensorList()) {
                argument = argument.map<JointId>(renumber);
            }
        }
    }
    graph.nodes.resize(kept);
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

/// Gives "add", then "add_1", "add_2" and so on. It remembers only the stems, since names run to millions.
class UniqueNames {
public:
    std::string operator()(const std::string& stem) {
        auto known = uses_.find(stem);
        if (known == uses_.end()) {
            known = uses_.emplace(stem, wasNumbered(stem) ? 1 : 0).first;
        }
        std::string name = stem;
        for (std::size_t& count = known->second; count++ > 0;) {
            name = fmt::format("{}_{}", stem, count - 1);
            if (!uses_.contains(name)) {
                break;
            }
        }
        return name;
    }

private:
    /// Whether a stem, such as the user's variable `add_1`, was already given out as a numbered name.
    bool wasNumbered(const std::string& stem) const {
        const std::size_t mark = stem.rfind('_');
        if (mark == std::string::npos || stem[mark + 1] == '0') {
            return false;
        }
        std::size_t number = 0;
        const char* const end = stem.data() + stem.size();
        const auto [stop, error] = std::from_chars(stem.data() + mark + 1, end, number);
        const auto shorter = uses_.find(stem.substr(0, mark));
        return error == std::errc() && stop == end && shorter != uses_.end() && number < shorter->second;
    }

    absl::flat_hash_map<std::string, std::size_t> uses_;
};

void assignNames(JointGraph& graph) {
    UniqueNames unique;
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
            const RegionOp compiled = regionOpOf(*graph.trace, node.source);
            const bool isNamed = compiled && compiled.op->outputs.size() == 1 && compiled.op->outputs[0] &&
                                 compiled.op->name == node.overload;
            node.name = unique(isNamed ? compiled.graph->values[compiled.op->outputs[0]].name.str() : node.op);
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

std::optional<std::int64_t> bytesWithoutCompiler(const JointGraph& graph) {
    const TracePtr twin = eagerTwinOf(*graph.trace, {.shapesOnly = true});
    if (!twin || std::ranges::any_of(twin->functions, [&](const FunctionRecord& each) {
            return graph.trace->program->compilation->callOf(each.instruction) != nullptr;
        })) {
        return std::nullopt;
    }
    const auto same =
        std::ranges::find(twin->calls, graph.trace->calls[graph.call].instruction, &CallRecord::instruction);
    if (same == twin->calls.end() || !same->end) {
        return std::nullopt;
    }
    JointGraph eager{.trace = twin, .call = twin->calls.idOf(*same)};
    functionalize(eager);
    return eager.eagerActivationBytes;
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
    if (graph->isCompiled) {
        graph->uncompiledBytes = bytesWithoutCompiler(*graph);
    }
    return graph;
}

} // namespace retrograde::partition
