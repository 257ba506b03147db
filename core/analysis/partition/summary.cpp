#include "core/analysis/partition/summary.h"

#include "core/analysis/diagnosis/json.h"
#include "core/analysis/findings/wording.h"
#include "core/analysis/partition/memory.h"
#include "core/analysis/partition/region_cuts.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

namespace retrograde::partition {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array kMethodNames{"min-cut", "default", "compiled"};
constexpr std::size_t kRowsShown = 20;
constexpr std::size_t kSharesShown = 5;

/// Whether a table's title already gives the fate of all its nodes.
enum class Fates : std::uint8_t { InTitle, InRows };

Json lineJson(const Trace& trace, StackId stack) {
    const Location location = locate(trace, stack);
    return location ? Json{{"file", location.path}, {"line", location.span.line}} : Json();
}

Json nodeJson(const Partition& partition, JointId id) {
    const JointNode& node = partition.graph->nodes[id];
    return {{"name", node.name},
            {"op", node.op},
            {"bytes", node.bytes},
            {"created_at", lineJson(*partition.graph->trace, node.stack)},
            {"reason", explain(partition, id).text()}};
}

/// The saved nodes that lie in inputs, or the others.
std::vector<JointId> savedNodes(const Partition& partition, bool inputs) {
    std::vector<JointId> nodes;
    std::copy_if(partition.saved.begin(), partition.saved.end(), std::back_inserter(nodes),
                 [&](JointId id) { return partition.graph->liesInInput(id) == inputs; });
    return nodes;
}

std::vector<JointId> otherNodes(const Partition& partition) {
    std::vector<JointId> nodes;
    for (const Decision& decision : partition.decisions) {
        if (decision.fate != Fate::Saved && decision.fate != Fate::Recomputed) {
            nodes.push_back(partition.decisions.idOf(decision));
        }
    }
    return nodes;
}

/// One line of the user's code often runs a whole model, and then the module tells the nodes apart.
std::string placeOf(const JointGraph& graph, JointId node) {
    const StackId stack = graph.nodes[node].stack;
    const Symbol module = graph.trace->sources().moduleOf(stack);
    return locationText(*graph.trace, stack) + (module.empty() ? "" : " " + module.str());
}

std::string tableOf(const Partition& partition, std::string_view title, Fates fates, std::vector<JointId> nodes,
                    bool listsAll) {
    if (nodes.empty()) {
        return {};
    }
    const JointGraph& graph = *partition.graph;
    const std::size_t count = nodes.size();
    if (!listsAll && count > kRowsShown) {
        std::stable_sort(nodes.begin(), nodes.end(),
                         [&](JointId a, JointId b) { return graph.nodes[a].bytes > graph.nodes[b].bytes; });
        nodes.resize(kRowsShown);
    }
    std::size_t nameWidth = 0;
    std::size_t placeWidth = 0;
    for (const JointId id : nodes) {
        nameWidth = std::max(nameWidth, graph.nodes[id].name.size());
        placeWidth = std::max(placeWidth, placeOf(graph, id).size());
    }
    std::string text = fmt::format("\n{} ({})\n", title, count);
    for (const JointId id : nodes) {
        const JointNode& node = graph.nodes[id];
        const Message reason =
            fates == Fates::InTitle ? reasonFor(partition, id).capitalized() : explain(partition, id);
        text += fmt::format("  {:<{}}  {:>9}  {:<{}}  {}\n", node.name, nameWidth, bytesText(node.bytes),
                            placeOf(graph, id), placeWidth, reason.text());
    }
    return count > nodes.size() ? fmt::format("{}  ... and {} smaller; --all lists them\n", text, count - nodes.size())
                                : text;
}

std::string sharesText(std::string_view title, const std::vector<MemoryShare>& shares) {
    std::string text = shares.empty() ? "" : fmt::format("\n{}\n", title);
    for (std::size_t i = 0; i < std::min(shares.size(), kSharesShown); ++i) {
        text += fmt::format("  {:>9}  {} ({})\n", bytesText(shares[i].bytes), shares[i].label,
                            counted(shares[i].tensors, "tensor"));
    }
    return text;
}

std::string titleOf(const Options& options) {
    if (options.method == Method::MinCut) {
        return fmt::format("Min-cut partition, budget {:g},", options.budget);
    }
    return options.method == Method::Default ? "Default partition" : "PyTorch's own partition";
}

std::string_view verdictText(std::optional<bool> gradientsMatch, bool isCompiled) {
    if (!gradientsMatch) {
        return "The gradients were not compared, since the run lacks the values.";
    }
    if (isCompiled) {
        return *gradientsMatch ? "The gradients match the compiled run."
                               : "The gradients differ from the compiled run.";
    }
    return *gradientsMatch ? "The gradients match the eager run." : "The gradients differ from the eager run.";
}

} // namespace

Json summaryJson(const Partition& partition, std::optional<bool> gradientsMatch) {
    const JointGraph& graph = *partition.graph;
    const auto listOf = [&](const std::vector<JointId>& nodes) {
        Json list = Json::array();
        for (const JointId id : nodes) {
            list.push_back(nodeJson(partition, id));
        }
        return list;
    };
    const std::vector<Finding> findings =
        partition.fault ? std::vector{partition.fault->finding} : std::vector<Finding>();
    return {{"schema", 1},
            {"method", kMethodNames[static_cast<std::size_t>(partition.options.method)]},
            {"budget", partition.options.budget},
            {"joint_nodes", graph.nodes.size()},
            {"eager_activation_bytes", graph.eagerModeBytes() ? Json(graph.eagerModeBytes().value_or(0)) : Json()},
            {"activation_bytes", partition.activationBytes},
            {"input_bytes", partition.inputBytes},
            {"eager_peak_bytes", eagerMemory(graph).peak.bytes},
            {"peak_bytes", partitionedMemory(partition).peak.bytes},
            {"recompute_cost", partition.recomputeCost},
            {"saved", listOf(savedNodes(partition, false))},
            {"saved_inputs", listOf(savedNodes(partition, true))},
            {"recomputed", listOf(partition.recomputed)},
            {"regions", regionsJson(*graph.trace)},
            {"compiler_notices", compilerNoticesJson(*graph.trace)},
            {"gradients_match", gradientsMatch ? Json(*gradientsMatch) : Json()},
            {"findings", findingsJson(*graph.trace, findings)["findings"]}};
}

std::string summaryText(const Partition& partition, std::optional<bool> gradientsMatch, bool listsAll) {
    const JointGraph& graph = *partition.graph;
    const Trace& trace = *graph.trace;
    const MemoryCurve memory = partitionedMemory(partition);
    const bool isReal = partition.options.method == Method::Compiled;
    std::string text =
        fmt::format("{} of {} at {}: {}\n\n", titleOf(partition.options), describeCall(trace, graph.call).text(),
                    locationText(trace, trace.calls[graph.call].stack), counted(graph.nodes.size(), "node"));
    const auto row = [&](std::string_view title, const std::string& eager, const std::string& partitioned) {
        text += fmt::format("  {:<18}{:>10}{:>13}\n", title, eager, partitioned);
    };
    if (graph.isCompiled) {
        const Partition other = cut(partition.graph, {.method = isReal ? Method::MinCut : Method::Compiled});
        const Partition& real = isReal ? partition : other;
        const Partition& own = isReal ? other : partition;
        const std::optional<std::int64_t> eager = graph.uncompiledBytes;
        text += fmt::format("  {:<18}{:>10}{:>13}{:>13}\n", "", "eager", "PyTorch", "ours");
        text += fmt::format("  {:<18}{:>10}{:>13}{:>13}\n", "Saved activations", eager ? bytesText(*eager) : "unknown",
                            bytesText(real.activationBytes), bytesText(own.activationBytes));
        text += differencesText(real, own);
    } else {
        row("", "eager", "partitioned");
        row("Saved activations", bytesText(graph.eagerActivationBytes), bytesText(partition.activationBytes));
        row("Peak memory", bytesText(eagerMemory(graph).peak.bytes), bytesText(memory.peak.bytes));
    }
    text += regionsText(trace);
    text += tableOf(partition, "Saved", Fates::InTitle, savedNodes(partition, false), listsAll);
    text += tableOf(partition, "Recomputed", Fates::InTitle, partition.recomputed, listsAll);
    if (listsAll) {
        text += tableOf(partition, "Saved inputs", Fates::InTitle, savedNodes(partition, true), true);
        text += tableOf(partition, "Other nodes", Fates::InRows, otherNodes(partition), true);
    }
    if (const std::vector<MemoryShare> modules = savedByModule(trace, memory); modules.size() > 1) {
        text += sharesText("Saved tensors at the peak, by module", modules);
    }
    text += sharesText("Saved tensors at the peak, by line", savedByLine(trace, memory));
    text += fmt::format("\nBackward also reads {} of inputs.\n", bytesText(partition.inputBytes));
    return partition.fault ? text : fmt::format("{}{}\n", text, verdictText(gradientsMatch, graph.isCompiled));
}

} // namespace retrograde::partition
