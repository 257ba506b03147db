// What the user is told about each decision, and about a cut that cannot work.

#include "core/analysis/findings/story.h"
#include "core/analysis/partition/extraction.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde::partition {
namespace {

/// Completes "it ...".
std::string_view banText(Ban ban) {
    switch (ban) {
    case Ban::Input:
        return "is an input and cannot be recomputed";
    case Ban::Pinned:
        return "is pinned";
    case Ban::Random:
        return "is random, and a second draw would differ";
    case Ban::Opaque:
        return "is an op that Retrograde cannot run";
    case Ban::Heavy:
        return "takes too much arithmetic to recompute";
    case Ban::Dropout:
        return "is the result of dropout, which torch.compile treats as one random op";
    case Ban::NotCheap:
        return "is not on PyTorch's list of ops that are cheap to recompute";
    case Ban::Materialized:
        return "has to reach memory anyway, for a reader that it cannot fuse with";
    case Ban::Reduction:
        return "is under a quarter of the size of its inputs";
    case Ban::UsedFarApart:
        return "comes after an unfusible op that shares its input, so it lands in another kernel";
    case Ban::LongChain:
        return "ends a chain of more than 100 fusible ops";
    case Ban::None:
        break;
    }
    return {};
}

/// The nearest ancestor that may not be recomputed. The search is bounded, since it runs once for each node.
JointId bannedAncestor(const Partition& partition, JointId node) {
    constexpr std::size_t kLargestSearch = 256;
    std::vector<JointId> found{node};
    for (std::size_t next = 0; next < std::min(found.size(), kLargestSearch); ++next) {
        if (next > 0 && partition.decisions[found[next]].ban != Ban::None) {
            return found[next];
        }
        const JointIds& inputs = partition.graph->nodes[found[next]].inputs;
        found.insert(found.end(), inputs.begin(),
                     inputs.begin() + std::ptrdiff_t(std::min(inputs.size(), kLargestSearch)));
    }
    return {};
}

const GradientOutput* gradientFrom(const JointGraph& graph, JointId node) {
    const auto found = std::find_if(graph.gradients.begin(), graph.gradients.end(),
                                    [&](const GradientOutput& gradient) { return gradient.node == node; });
    return found == graph.gradients.end() ? nullptr : &*found;
}

Message whySaved(const Partition& partition, JointId id) {
    const JointGraph& graph = *partition.graph;
    const Ban ban = partition.decisions[id].ban;
    if (const GradientOutput* gradient = gradientFrom(graph, id); gradient != nullptr && ban != Ban::Pinned) {
        return compose("backward returns it as it is, as {}.", asCode(gradient->name));
    }
    if (partition.options.method == Method::Compiled && ban != Ban::Pinned) {
        return graph.nodes[id].wasDonated ? "PyTorch kept it, and donated it: backward may overwrite it."
                                          : "PyTorch kept it for backward.";
    }
    if (ban != Ban::None) {
        return compose("backward needs it, and it {}.", banText(ban));
    }
    if (partition.options.method == Method::Default) {
        return "the default partition saves every forward value that backward reads.";
    }
    const JointId ancestor = bannedAncestor(partition, id);
    if (!ancestor) {
        return "it costs no more to keep than what it is computed from.";
    }
    return compose("it is the cheapest thing to keep between backward and {}, which {}.",
                   asCode(graph.nodes[ancestor].name), banText(partition.decisions[ancestor].ban));
}

Message whyRecomputed(const Partition& partition, JointId id) {
    const JointNode& node = partition.graph->nodes[id];
    if (pinOf(*partition.graph, partition.options, id) == Pin::Recomputed) {
        return "it is pinned.";
    }
    if (node.checkpointed) {
        return "it is inside a checkpoint.";
    }
    if (partition.options.method == Method::Compiled) {
        return "PyTorch's backward computes it again.";
    }
    if (node.owner != id) {
        return "it is a view, which costs nothing to make again.";
    }
    const bool isCheap =
        (node.kind == JointKind::Element ? partition.graph->nodes[node.inputs[0]] : node).traits.isCheap;
    if (partition.options.budget == 0 || (!isCheap && partition.options.budget < 1)) {
        return compose("a budget of {} leaves no room to keep it.", fmt::format("{:g}", partition.options.budget));
    }
    return "it follows from saved values, which are cheaper to keep than it would be.";
}

/// Completes "..., but ".
Message whyMissing(const Partition& partition, JointId id) {
    const JointGraph& graph = *partition.graph;
    const JointNode& node = graph.nodes[id];
    const std::optional<Pin> pin = pinOf(graph, partition.options, id);
    if (pin == Pin::Saved) {
        return "it is pinned as saved, and forward cannot compute it since it depends on the seed gradient";
    }
    if (pin == Pin::Recomputed) {
        const Ban ban = partition.decisions[node.kind == JointKind::Element ? node.inputs[0] : id].ban;
        return compose("it is pinned as recomputed and {}", banText(ban));
    }
    return "it is dropped: neither saved nor recomputed";
}

StoryStep storyAt(const JointGraph& graph, JointId id, Role role, Message label) {
    const JointNode& node = graph.nodes[id];
    const EventId event = node.isComputed() ? node.event : graph.trace->tensors[node.tensor].born;
    return {.role = role,
            .label = std::move(label),
            .stack = node.stack,
            .step = graph.trace->stepOf(event),
            .tensor = node.tensor};
}

} // namespace

Message reasonFor(const Partition& partition, JointId node) {
    const JointNode& record = partition.graph->nodes[node];
    const Decision& decision = partition.decisions[node];
    switch (decision.fate) {
    case Fate::Saved:
        return whySaved(partition, node);
    case Fate::Recomputed:
        return whyRecomputed(partition, node);
    case Fate::Missing:
        return compose("backward needs it, but {}.", whyMissing(partition, node));
    case Fate::Backward:
        if (record.kind == JointKind::Seed) {
            return "it is the gradient that backward starts from.";
        }
        if (record.side == Side::Backward) {
            return "it depends on the seed gradient.";
        }
        return "no forward result needs it, and it follows from saved values.";
    case Fate::Forward:
        break;
    }
    if (record.side == Side::Free && record.isComputed()) {
        return "it is part of a derivative, computed early because what follows from it is saved.";
    }
    if (decision.ban == Ban::None || decision.ban == Ban::Input || decision.ban == Ban::Pinned) {
        return "backward does not need it.";
    }
    return compose("backward does not need it. It could not be recomputed, since it {}.", banText(decision.ban));
}

Message explain(const Partition& partition, JointId node) {
    constexpr std::string_view kTitles[] = {"Forward only", "Saved", "Recomputed", "Backward only", "Missing"};
    const Fate fate = partition.decisions[node].fate;
    Message text = compose("{}: {}", kTitles[static_cast<std::size_t>(fate)], reasonFor(partition, node));
    const JointGraph& graph = *partition.graph;
    if (graph.isCompiled && partition.options.method != Method::Compiled &&
        graph.nodes[node].wasSaved != (fate == Fate::Saved)) {
        text += graph.nodes[node].wasSaved ? " PyTorch's own cut saves it." : " PyTorch's own cut does not save it.";
    }
    return text;
}

Message adviceFor(const Partition& whatIf, const Partition& real) {
    constexpr double kWorthIt = 0.95;
    if (whatIf.fault ||
        static_cast<double>(whatIf.activationBytes) >= kWorthIt * static_cast<double>(real.activationBytes)) {
        return {};
    }
    const JointGraph& graph = *whatIf.graph;
    const Sources& sources = graph.trace->sources();
    std::vector<Message> ways;
    for (const auto& [id, pin] : whatIf.options.pins) {
        const StackId stack = graph.nodes[id].stack;
        const Message place = sources.moduleOf(stack).empty() ? "the code at " + describePlace(*graph.trace, stack)
                                                              : asCode(sources.moduleOf(stack).str());
        const Message way = compose("call {} through `checkpoint(..., use_reentrant=False)`", place);
        if (pin == Pin::Recomputed && std::ranges::count(ways, way) == 0) {
            ways.push_back(way);
        }
    }
    if (whatIf.options.budget < 1) {
        ways.push_back(compose("set `torch._functorch.config.activation_memory_budget = {}`",
                               fmt::format("{:g}", whatIf.options.budget)));
    }
    if (ways.empty()) {
        ways.emplace_back(
            "set `torch._functorch.config.aggressive_recomputation = True`, or lower `activation_memory_budget`");
    }
    return compose("To keep about {} less, {}.", bytesText(real.activationBytes - whatIf.activationBytes),
                   listText(ways));
}

std::string_view fateName(Fate fate) {
    constexpr std::string_view kNames[] = {"forward", "saved", "recomputed", "backward", "missing"};
    return kNames[static_cast<std::size_t>(fate)];
}

Finding describeFault(const Partition& partition, const Fault& fault) {
    const JointGraph& graph = *partition.graph;
    const JointNode& node = graph.nodes[fault.node];
    const CallRecord& call = graph.trace->calls[graph.call];
    const Message gradient = fault.gradient ? asCode(graph.gradients[*fault.gradient].name) : Message("a gradient");
    const Message need =
        fault.reader ? compose("needs {} to compute {}", asCode(node.name), asCode(graph.nodes[fault.reader].name))
                     : compose("returns {} as {}", asCode(node.name), gradient);
    Finding finding{.kind = evidence::InvalidPartition::kKind,
                    .message = compose("The backward graph {}, but {}.", need, whyMissing(partition, fault.node)),
                    .notes = {compose("That leaves {} with no source. Take the pin off {} to get a cut that works.",
                                      gradient, asCode(node.name))},
                    .story = {storyAt(graph, fault.node, Role::Cause, compose("{} is made here", asCode(node.name)))},
                    .evidence = std::make_shared<const Evidence>(evidence::InvalidPartition{}),
                    .raisedAt = call.stack,
                    .causedAt = node.stack,
                    .tensor = node.tensor};
    finding.step = finding.story.front().step;
    finding.story.push_back({.role = Role::Failed,
                             .label = compose("backward cannot give {}", gradient),
                             .stack = call.stack,
                             .step = graph.trace->stepOf(call.start)});
    return finding;
}

} // namespace retrograde::partition
